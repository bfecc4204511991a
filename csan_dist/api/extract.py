"""Raw images and captions -> a dataset."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from csan_dist.api.arguments import checked
from csan_dist.api.inspect_dataset import DatasetSummary, inspect_dataset
from csan_dist.encoders import BAG_OF_WORDS, DEFAULT_ENCODER, Encoder, load_encoder
from csan_dist.encoders.bag_of_words import BagOfWords
from csan_dist.encoders.chunks import Chunk, encode_rows, plan_chunks
from csan_dist.encoders.vectors import CAPTION_POOLING
from csan_dist.runtime.devices import Device, local_device
from csan_dist.runtime.placement import MOST_WORKERS, require_persistent
from csan_dist.runtime.session import ray_session
from data_loaders.common.errors import UserError, needs_extra, whole_number
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import Items, Modality
from data_loaders.datasets.splits import check_classes, complete_splits
from data_loaders.datasets.writer import write_dataset
from data_loaders.sources.captions import Collection, read_caption_table
from data_loaders.sources.class_folders import read_class_folders
from data_loaders.sources.matrices import Stacked
from data_loaders.sources.names import read_splits

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

# A few bad images show the pattern, and the rest are counted.
PROBLEMS_SHOWN = 5


@checked
def extract(
    source: Address,
    out: Address,
    *,
    image_encoder: str = DEFAULT_ENCODER,
    text_encoder: str = DEFAULT_ENCODER,
    images: Address | None = None,
    texts: Address | None = None,
    splits: Address | None = None,
    seed: int = 0,
    val_from_test: int = 0,
    allow_unseen_classes: bool = False,
    workers: int | None = None,
    device: Device = "auto",
) -> DatasetSummary:
    """Encode raw images and captions into a dataset with an item per image. Run again, it resumes.

    Args:
        source: A table with a row per caption, or a folder of class folders.
        out: A new folder, or an s3:// or gs:// URI.
        image_encoder: A Hugging Face name, as `owner/model[@revision]`, or a local folder.
        text_encoder: The same, or "bag-of-words".
        images: The folder where a table's image paths start. By default it is the table's own.
        texts: The tree of text files that parallels the class folders, if it lies outside them.
        splits: A table, as `FILE[:COLUMN]`, that gives each id its split.
        seed: Seeds the cut of any split that the data lacks.
        val_from_test: How many of the first test rows to make the validation split.
        allow_unseen_classes: Whether to accept classes that are not in train.
        workers: How many Ray workers encode. By default this process does.
        device: Where the encoders run: "auto" takes GPUs where torch can use them, or "cpu" or "gpu".

    Returns:
        What the new dataset holds.
    """
    if workers is not None:
        whole_number("--workers", workers, 1, MOST_WORKERS)
    if image_encoder == BAG_OF_WORDS:
        raise UserError(f"{BAG_OF_WORDS} encodes only texts.")
    target = require_persistent(out)
    target.refuse_if_occupied()
    collection = _read_collection(source, images, texts)
    given, split_notes = read_splits(splits, collection.ids, collection.splits) if splits else (collection.splits, [])
    chosen, cut_notes = complete_splits(given, collection.labels, seed, val_from_test)
    check_classes(chosen, collection.labels, collection.origins.__getitem__, allow_unseen=allow_unseen_classes)
    # With workers this process encodes only one trial item, and may run on a node that has no GPU.
    own_device = local_device("cpu" if workers else device)
    checksums = _check_images(collection)
    chosen, copies_notes = _keep_copies_together(collection, checksums, given, chosen)

    paths = [str(path) for path in collection.paths]
    captioned = [captions for captions in collection.captions if captions]
    encoders: dict[Modality, Encoder] = {
        "image": load_encoder({"name": image_encoder, "modality": "image"}, own_device),
        "text": _text_encoder(text_encoder, collection, chosen, own_device),
    }
    # A trial gives the widths, and shows an unfit text encoder before the images have taken hours.
    encoders["image"].record.update(dim=encoders["image"].encode(paths[:1]).shape[1])
    encoders["text"].record.update(dim=encoders["text"].encode(captioned[0][:1]).shape[1], captions=CAPTION_POOLING)

    progress_folder = replace(target, path=f"{target.path}.csan-partial")
    image_chunks = plan_chunks(encoders["image"].record, [[path] for path in paths], checksums, progress_folder)
    text_chunks = plan_chunks(encoders["text"].record, captioned, list(map("\n".join, captioned)), progress_folder)
    _encode_missing([*image_chunks, *text_chunks], encoders, progress_folder, workers, device)
    caption_counts = np.array(list(map(len, collection.captions)))
    image_of_caption = np.repeat(np.arange(len(paths)), caption_counts)
    items = Items(
        image=Stacked(image_chunks),
        text=Stacked(text_chunks),
        labels=collection.labels,
        ids=collection.ids,
        splits=chosen,
        extras={"caption": list(map("\n".join, collection.captions)), "path": paths, **collection.columns},
        encoders={modality: encoder.record for modality, encoder in encoders.items()},
        notes=[*collection.notes, *_notes_on_missing_text(collection), *split_notes, *cut_notes, *copies_notes],
        origins={
            "image": collection.origins.__getitem__,
            "text": lambda row: collection.origins[image_of_caption[row]],
        },
        counts={"text": caption_counts},
    )
    write_dataset(items, target)
    progress_folder.delete()
    return inspect_dataset(out)


def _notes_on_missing_text(collection: Collection) -> list[str]:
    lacking = [name for name, captions in zip(collection.ids, collection.captions, strict=True) if not captions]
    return [f"{len(lacking):,} images have no text and are kept without, such as {lacking[0]!r}."] if lacking else []


def _read_collection(source: Address, images: Address | None, texts: Address | None) -> Collection:
    path = Path(source).expanduser()
    if path.is_dir():
        if images:
            raise UserError(f"--images goes with a caption table, and {path} is a folder.")
        return read_class_folders(path, Path(texts).expanduser() if texts else None)
    if texts:
        raise UserError(f"--texts goes with class folders, and {path} is not a folder.")
    return read_caption_table(path, Path(images).expanduser() if images else None)


def _check_images(collection: Collection) -> list[str]:
    """Each image's checksum, once all of them are known to decode."""
    with needs_extra("extract"):
        from csan_dist.encoders.images import check_image

    def examine(path: Path) -> str | UserError:
        try:
            check_image(path)
            str(path).encode()
        except UnicodeEncodeError:
            return UserError(f"The name {str(path)!r} is not UTF-8, so a dataset cannot hold it. Rename the file.")
        except UserError as error:
            return error
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    with ThreadPoolExecutor() as pool:
        results = pool.map(examine, collection.paths)
        outcomes = list(tqdm(results, "Checking images", total=len(collection.paths), unit=" images", delay=2))
    problems = [
        f"{collection.origins[row]}: {error}" for row, error in enumerate(outcomes) if isinstance(error, UserError)
    ]
    if len(problems) == len(outcomes) > 1:
        raise UserError(
            f"{problems[0]}\nNo image is readable. If a table's paths start elsewhere, pass --images FOLDER."
        )
    if len(problems) > PROBLEMS_SHOWN:
        problems[PROBLEMS_SHOWN:] = [f"{len(problems) - PROBLEMS_SHOWN:,} more images are missing or broken."]
    if problems:
        raise UserError("\n".join(problems))
    return list(map(str, outcomes))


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


def _text_encoder(name: str, collection: Collection, splits: np.ndarray, device: "torch.device") -> Encoder:
    if name != BAG_OF_WORDS:
        return load_encoder({"name": name, "modality": "text"}, device)
    return BagOfWords.fit(" ".join(collection.captions[row]) for row in np.flatnonzero(splits == "train"))


def _encode_missing(
    chunks: Sequence[Chunk], encoders: Mapping[Modality, Encoder], folder: Location, workers: int | None, device: Device
) -> None:
    saved = set(folder.names())
    missing = [chunk for chunk in chunks if chunk.file.name not in saved]
    if len(missing) < len(chunks):
        logger.info("Resuming from %s: %d of %d chunks are done", folder, len(chunks) - len(missing), len(chunks))
    with ExitStack() as stack:
        results: Iterator[tuple[Chunk, np.ndarray]]
        if workers and missing:
            from csan_dist.encoders.on_ray import encode_on_ray

            stack.enter_context(ray_session())
            records = {modality: encoder.record for modality, encoder in encoders.items()}
            results = stack.enter_context(closing(encode_on_ray(missing, records, workers, device)))
        else:
            results = ((chunk, encode_rows(encoders[chunk.modality], chunk.items)) for chunk in missing)
        total, left = (sum(len(chunk.items) for chunk in some) for some in (chunks, missing))
        bar = stack.enter_context(
            tqdm(desc="Encoding images, then texts", total=total, initial=total - left, unit=" rows")
        )
        for chunk, features in results:
            chunk.save(features)
            bar.update(len(chunk.items))
