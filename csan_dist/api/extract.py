"""Raw images and captions -> a dataset."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from csan_dist.api.arguments import checked
from csan_dist.api.inspect_dataset import DatasetSummary, inspect_dataset
from csan_dist.encoders import BAG_OF_WORDS, DEFAULT_ENCODER, Precision, pinned_record
from csan_dist.encoders.bag_of_words import BagOfWords
from csan_dist.encoders.checking import check_images
from csan_dist.encoders.chunks import Chunk, Plan, PlannedVectors, Report
from csan_dist.encoders.extraction import encode_plans
from csan_dist.encoders.vectors import CAPTION_POOLING
from csan_dist.runtime.devices import Device, local_device
from csan_dist.runtime.placement import MOST_WORKERS
from csan_dist.runtime.shared_files import require_persistent
from data_loaders.common.errors import UserError, whole_number
from data_loaders.common.storage import Address
from data_loaders.datasets.columns import free_name
from data_loaders.datasets.items import MODALITIES, Items, Modality
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.splits import check_classes, complete_splits
from data_loaders.datasets.writer import write_dataset
from data_loaders.sources.names import read_splits
from data_loaders.sources.quoting import Quoting
from data_loaders.sources.raw.collection import Collection, by_image, refuse_problems
from data_loaders.sources.raw.listing import printable
from data_loaders.sources.raw.options import RawOptions
from data_loaders.sources.raw.reader import RawSource, read_raw

logger = logging.getLogger(__name__)

# A note is printed whenever its dataset is inspected, so it names only this many things and counts the rest.
EXAMPLES_IN_A_NOTE = 10


@checked
def extract(
    source: RawSource,
    out: Address,
    *,
    image_encoder: str = DEFAULT_ENCODER,
    text_encoder: str = DEFAULT_ENCODER,
    image_column: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    quoting: Quoting = "auto",
    images: Address | None = None,
    texts: Address | None = None,
    skip_bad_rows: bool = False,
    splits: Address | None = None,
    seed: int = 0,
    val_from_test: int = 0,
    allow_unseen_classes: bool = False,
    workers: int | None = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> DatasetSummary:
    """Encode raw images and captions into a dataset with an item per image. Run again, it resumes.

    Args:
        source: A table, a tar shard or a folder, as a path or a URI; or a data frame, whose image cells may be
            paths, bytes or PIL images.
        out: A new folder, or an s3:// or gs:// URI.
        image_encoder: A Hugging Face name, as `owner/model[@revision]`, or a local folder.
        text_encoder: The same, or "bag-of-words".
        image_column: The column of images, or a template such as `images/{id}.jpg`. By default the header decides.
        text_column: The column of captions, or a template.
        label_column: The column of classes, a template, or "none".
        id_column: The column of ids, a template, or "none".
        quoting: Whether a text table's quotation marks follow the rules of CSV ("csv"), are plain characters
            ("none"), or are judged row by row ("auto").
        images: The folder where a table's image paths start. By default it is the table's own, and for a data frame
            the working directory.
        texts: The tree of text files that parallels the class folders, if it lies outside them.
        skip_bad_rows: Whether to leave out the rows that have a problem. Otherwise all problems are raised at once.
        splits: A table, as `FILE[:COLUMN]`, that gives each id its split.
        seed: Seeds the cut of any split that the data lacks.
        val_from_test: How many of the first test rows to make the validation split.
        allow_unseen_classes: Whether to accept classes that are not in train.
        workers: How many Ray workers encode. By default this process does.
        device: Where the encoders run: "auto" takes GPUs where torch can use them, or "cpu" or "gpu".
        precision: "auto" takes int8 or bfloat16 where that is quicker and keeps the vectors. "float32" never does.

    Returns:
        What the new dataset holds.
    """
    if workers is not None:
        whole_number("--workers", workers, 1, MOST_WORKERS)
    if image_encoder == BAG_OF_WORDS:
        raise UserError(f"{BAG_OF_WORDS} encodes only texts.")
    target = require_persistent(out)
    target.refuse_if_occupied()
    if not workers:
        local_device(device)  # A missing GPU is refused before the images are checked.
    options = RawOptions(image_column, text_column, label_column, id_column, images, texts, quoting)
    collection, checksums = _usable_items(source, options, skip_bad_rows=skip_bad_rows)
    if not (label_column or splits or allow_unseen_classes):
        collection = _without_unique_labels(collection)
    given, split_notes = read_splits(splits, collection.ids, collection.splits) if splits else (collection.splits, [])
    chosen, cut_notes = complete_splits(given, collection.labels, seed, val_from_test)
    check_classes(chosen, collection.labels, collection.where, allow_unseen=allow_unseen_classes)
    chosen, copies_notes = _keep_copies_together(collection, checksums, given, chosen)

    texts_in_order = [text for captions in collection.captions for text in captions]
    records: dict[Modality, dict[str, Any]] = {
        "image": pinned_record(image_encoder, "image"),
        "text": _text_record(text_encoder, collection, chosen),
    }
    progress_folder = replace(target, path=f"{target.path}.csan-partial")
    plans: dict[Modality, Plan] = {
        "image": Plan(records["image"] | {"precision": precision}, collection.images, checksums, progress_folder),
        "text": Plan(records["text"] | {"precision": precision}, texts_in_order, texts_in_order, progress_folder),
    }
    reported = encode_plans(plans, records, progress_folder, precision=precision, workers=workers, device=device)
    with closing(reported):
        findings = _findings(reported, plans["text"])
    findings.records["text"]["captions"] = CAPTION_POOLING

    caption_counts = np.array(list(map(len, collection.captions)))
    image_of_caption = np.repeat(np.arange(len(caption_counts)), caption_counts)
    items = Items(
        image=PlannedVectors(plans["image"], findings.records["image"]["dim"]),
        text=PlannedVectors(plans["text"], findings.records["text"]["dim"]),
        labels=collection.labels,
        ids=collection.ids,
        splits=chosen,
        extras={"caption": list(map("\n".join, collection.captions)), "path": collection.paths, **collection.columns},
        encoders={modality: findings.records[modality] for modality in MODALITIES},
        precisions={modality: " and ".join(sorted(used)) for modality, used in findings.precisions.items()},
        notes=[*collection.notes, *_notes_on_texts(collection, findings), *split_notes, *cut_notes, *copies_notes],
        origins={
            "image": collection.where,
            "text": lambda row: collection.where(image_of_caption[row]),
        },
        counts={"text": caption_counts},
    )
    write_dataset(items, target)
    progress_folder.delete()
    return inspect_dataset(out)


def _usable_items(source: RawSource, options: RawOptions, *, skip_bad_rows: bool) -> tuple[Collection, list[str]]:
    """The items whose rows are sound and whose images decode, and the checksum of each one's image."""
    rows = read_raw(source, options)
    if not any(rows.captions or ()):
        raise UserError("The column of captions is empty, so no image has a text. Name another with --text-column.")
    listed = by_image(rows)
    checksums, causes = check_images(listed.images)
    collection = listed.without(causes)
    problems = collection.problems
    if not any(collection.captions):
        advice = "No image with a caption is usable. If a table's paths start elsewhere, pass --images FOLDER."
        refuse_problems(problems[:EXAMPLES_IN_A_NOTE], f"{len(problems):,} problems in all. {advice}")
    if not skip_bad_rows:
        refuse_problems(problems, f"Mend these {len(problems):,}, or pass --skip-bad-rows to leave them out.")
    for problem in problems:
        logger.warning("Left out: %s", problem)
    notes = [
        *_counted("bad rows or files were left out", problems),
        *_counted("images are not named by the table, and were not used", rows.unlisted),
        *_counted("other files were not used", rows.unused),
    ]
    return replace(collection, notes=[*collection.notes, *notes]), checksums


def _without_unique_labels(collection: Collection) -> Collection:
    """Labels that never repeat are names rather than classes, and no split could be cut by them."""
    labels = collection.labels
    if collection.splits is not None or not labels.labelled.all() or labels.counts().max() > 1:
        return collection
    name = free_name("label", ["label", *collection.columns])
    return replace(
        collection,
        labels=Labels.from_names([()] * len(labels)),
        columns={**collection.columns, name: pa.array(["|".join(names) for names in labels.names()])},
        notes=[*collection.notes, f"No two images share a label, so the labels are no classes. They are in {name!r}."],
    )


@dataclass
class _Findings:
    """What the reports of all chunks add up to."""

    records: dict[str, dict[str, Any]] = field(default_factory=dict)
    precisions: dict[str, set[str]] = field(default_factory=lambda: {modality: set() for modality in MODALITIES})
    unreadable: set[str] = field(default_factory=set)
    too_long: set[str] = field(default_factory=set)


def _findings(reported: Iterable[tuple[Chunk, Report]], texts: Plan) -> _Findings:
    findings = _Findings()
    for chunk, report in reported:
        findings.records[chunk.modality] = dict(report.record)
        findings.precisions[chunk.modality].add(report.precision)
        findings.unreadable.update(chunk.entries[row] for row in report.unreadable)
        findings.too_long.update(chunk.entries[row] for row in report.too_long)
        # Texts are encoded before most of the images, so this does not come after hours of work.
        if len(findings.unreadable) == texts.size:
            raise UserError(
                f"The text encoder knows no word of any caption, such as {texts.chunks[0].entries[0]!r}. Choose a "
                f"--text-encoder for their language, such as the multilingual {DEFAULT_ENCODER}."
            )
    return findings


def _notes_on_texts(collection: Collection, findings: _Findings) -> list[str]:
    lacking = [name for name, captions in zip(collection.ids, collection.captions, strict=True) if not captions]
    texts = [text for captions in collection.captions for text in captions]
    ids = [name for name, captions in zip(collection.ids, collection.captions, strict=True) for _ in captions]
    unreadable, cut = (
        [row for row, text in enumerate(texts) if text in found] for found in (findings.unreadable, findings.too_long)
    )
    notes = [f"{len(lacking):,} images have no text and are kept without, such as {lacking[0]!r}."] if lacking else []
    for rows, what in (
        (unreadable, "have no word that the text encoder knows, and get a zero vector"),
        (cut, f"are longer than the text encoder's {findings.records['text'].get('max_tokens')} tokens, and were cut"),
    ):
        notes += [f"{len(rows):,} of {len(texts):,} captions {what}, such as one of {ids[rows[0]]!r}."] if rows else []
    return notes


def _counted(what: str, things: Sequence[object]) -> list[str]:
    shown = "; ".join(str(thing).rstrip(".") for thing in things[:EXAMPLES_IN_A_NOTE])
    more = f"; and {len(things) - EXAMPLES_IN_A_NOTE:,} more" if len(things) > EXAMPLES_IN_A_NOTE else ""
    return [printable(f"{len(things):,} {what}: {shown}{more}.")] if things else []


def _keep_copies_together(
    collection: Collection, checksums: Sequence[str], given: np.ndarray | None, chosen: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Move each copy of a picture to the split that our cut gave the original. The user's own splits stand."""
    first_row: dict[str, int] = {}
    original = np.array([first_row.setdefault(checksum, row) for row, checksum in enumerate(checksums)])
    chosen = np.where(True if given is None else given == given[original], chosen[original], chosen)
    parted = np.flatnonzero(chosen != chosen[original])
    if not len(parted):
        return chosen, []
    example = f"{collection.ids[original[parted[0]]]} and {collection.ids[parted[0]]}"
    return chosen, [f"The given splits separate {len(parted):,} images from an identical file, such as {example}."]


def _text_record(name: str, collection: Collection, splits: np.ndarray) -> dict[str, Any]:
    if name != BAG_OF_WORDS:
        return pinned_record(name, "text")
    return BagOfWords.fit(" ".join(collection.captions[row]) for row in np.flatnonzero(splits == "train")).record
