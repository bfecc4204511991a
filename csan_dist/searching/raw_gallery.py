"""Raw images and texts as a gallery. What cannot be used is left out and listed, so that it does not cost the job.

Only what the index has not encoded yet is decoded, tokenised or encoded.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from csan_dist.encoders import TextReader
from csan_dist.encoders.checking import check_images, texts_where
from csan_dist.encoders.chunks import encode_rows
from csan_dist.searching.fingerprints import Key, key_of, stamps_of
from csan_dist.searching.gallery_items import Gallery, Indexer, Part, label_column, with_own_columns
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Modality
from data_loaders.datasets.pooling import pool_vectors
from data_loaders.sources.raw.collection import Collection, by_caption, by_image, refuse_problems
from data_loaders.sources.raw.images import RawImage
from data_loaders.sources.raw.listing import Problem, printable
from data_loaders.sources.raw.rows import Rows

logger = logging.getLogger(__name__)

# Enough for an encoder to overlap decoding with computing, and few enough that the progress bar moves.
_IMAGES_AT_ONCE = 128
# An encoder batches texts of like length, which takes many to choose from.
_TEXT_ITEMS_AT_ONCE = 256
# Where nothing is usable, a few problems show the pattern.
_PROBLEMS_SHOWN = 10
_UNREADABLE = "The model's text encoder knows none of its words."


def raw_gallery(rows: Rows, indexer: Indexer, modality: Modality | None) -> Gallery:
    """Checks raw items. They are encoded only once their features are asked for.

    Args:
        rows: The source's rows.
        indexer: Whose encoders are to make the features.
        modality: The only one to take, if not all that the source has.

    Returns:
        An item for each image, with its captions pooled as in a dataset. If images are not taken, one for each text.
    """
    has, encoders = {"image": rows.images is not None, "text": any(rows.captions or ())}, indexer.model.card.encoders
    if modality and not has[modality]:
        raise UserError(f"The gallery has no {modality}s. If a column holds them, name it with --{modality}-column.")
    if modality == "text" or not has["image"] or (not modality and has["text"] and "image" not in encoders):
        return _of_texts(rows, indexer)
    listed = by_image(rows, reads_splits=False)
    if not indexer.old:
        indexer.encoder("image", len(listed.images))  # If it is missing, say so before all images are checked.
    keys, stamps, causes = _image_keys(listed.images, indexer)
    earlier = _earlier_keys(listed, list(causes), indexer)
    stale = {listed.ids[row]: printable(causes.pop(row)) for row in earlier}
    items, usable = listed.without(causes), [row for row in range(len(keys)) if row not in causes]
    _refuse_if_empty(items, "If a table's paths start elsewhere, pass --images FOLDER; for its texts, --modality text.")
    images = Part([keys[row] or earlier[row] for row in usable], partial(_image_features, indexer, items.images))
    parts: dict[Modality, Callable[[], Iterator[Part]]] = {"image": lambda: iter([images])}
    item_rows: dict[Modality, np.ndarray] = {}
    problems = [*items.problems, *(Problem(str(image), "The table does not name it.") for image in rows.unlisted)]
    if has["text"] and not modality and "text" in encoders:
        texts, captioned, unreadable = _text_part(items.captions, indexer)
        problems += [Problem(f"{items.where(row)}, caption {number + 1}", _UNREADABLE) for row, number in unreadable]
        if captioned:
            parts["text"] = lambda: iter([texts])
            item_rows |= {"text": np.array(captioned)} if len(captioned) < len(items.ids) else {}
    stamps = [stamps[row] for row in usable]
    return Gallery(_table(items), parts, item_rows, stamps, _left_out(problems, rows), stale, _unread(rows))


def _of_texts(rows: Rows, indexer: Indexer) -> Gallery:
    listed = by_caption(rows)
    texts, _, unreadable = _text_part(listed.captions, indexer)
    items = listed.without({row: _UNREADABLE for row, _ in unreadable})
    _refuse_if_empty(items, "")
    left_out = _left_out(items.problems, rows)
    return Gallery(_table(items), {"text": lambda: iter([texts])}, left_out=left_out, unread=_unread(rows))


def _image_keys(
    images: Sequence[RawImage], indexer: Indexer
) -> tuple[list[Key | None], list[bytes | None], dict[int, str]]:
    """Each image's key and stamp. One that cannot be read has neither, and a cause under its position."""
    known = indexer.known
    key_by_stamp = dict(zip(known.stamps, known.keys.get("image", ()), strict=False))
    stamps = stamps_of(images)
    keys = [stamp and key_by_stamp.get(stamp) for stamp in stamps]
    unknown = [row for row, key in enumerate(keys) if not key]
    checksums, failures = check_images([images[row] for row in unknown])
    causes = {unknown[position]: cause for position, cause in failures.items()}
    for row, checksum in zip((row for row in unknown if row not in causes), checksums, strict=True):
        keys[row] = key_of(checksum)
    for row in causes:
        stamps[row] = None
    return keys, stamps, causes


def _earlier_keys(items: Collection, rows: Sequence[int], indexer: Indexer) -> dict[int, Key]:
    """The keys that these rows' images had when they could last be read, found by path or else by id."""
    if not (rows and indexer.keeps_stale and indexer.old and "image" in indexer.known.keys):
        return {}
    old, keys, paths = indexer.old.items, indexer.known.keys["image"], items.paths
    by_path = {path: row for row, path in enumerate(old.values("path")) if path}
    found = {row: by_path.get(paths[row], old.row_of.get(items.ids[row])) for row in rows}
    return {row: key for row, old_row in found.items() if old_row is not None and (key := keys[old_row])}


def _text_part(captions: Sequence[Sequence[str]], indexer: Indexer) -> tuple[Part, list[int], list[tuple[int, int]]]:
    """The items that have a readable caption, their rows, and the row and number of each caption that is not."""
    readable, keys = list(captions), [key_of("\n".join(texts)) for texts in captions]
    known = set(indexer.known.keys.get("text", ()))
    unknown = [row for row, key in enumerate(keys) if key not in known]
    distinct = list(dict.fromkeys(text for row in unknown for text in captions[row]))
    bad = set()
    if distinct:
        reader = cast(TextReader, indexer.encoder("text", len(distinct)))
        bad = {distinct[position] for position in texts_where(reader.unreadable, distinct)}
    unreadable = [(row, number) for row in unknown for number, text in enumerate(captions[row]) if text in bad]
    for row, _ in unreadable:
        readable[row] = [text for text in captions[row] if text not in bad]
        keys[row] = key_of("\n".join(readable[row]))
    rows = [row for row, texts in enumerate(readable) if texts]
    features = partial(_text_features, indexer, [readable[row] for row in rows])
    return Part([keys[row] for row in rows], features), rows, unreadable


def _image_features(indexer: Indexer, images: Sequence[RawImage], positions: list[int]) -> Iterator[np.ndarray]:
    for some in _in_batches(positions, _IMAGES_AT_ONCE, "images"):
        yield encode_rows(indexer.encoder("image", len(positions)), [[images[position]] for position in some])


def _text_features(indexer: Indexer, captions: Sequence[Sequence[str]], positions: list[int]) -> Iterator[np.ndarray]:
    """Each distinct caption is encoded once, and its vector is held until the last item that has it is done."""
    uses_left = Counter(text for position in positions for text in captions[position])
    vectors: dict[str, np.ndarray] = {}
    for some in _in_batches(positions, _TEXT_ITEMS_AT_ONCE, "texts"):
        texts = [text for position in some for text in captions[position]]
        if new := [text for text in dict.fromkeys(texts) if text not in vectors]:
            encoded = encode_rows(indexer.encoder("text", len(uses_left)), [[text] for text in new])
            vectors |= {text: vector.copy() for text, vector in zip(new, encoded, strict=True)}
        counts = np.array([len(captions[position]) for position in some])
        yield pool_vectors(np.stack([vectors[text] for text in texts]), counts)
        uses_left.subtract(texts)
        for text in set(texts):
            if not uses_left[text]:
                del vectors[text]


def _in_batches(positions: list[int], size: int, what: str) -> Iterator[list[int]]:
    with tqdm(desc=f"Encoding {what}", total=len(positions), unit=" items", delay=2) as bar:
        for start in range(0, len(positions), size):
            yield (batch := positions[start : start + size])
            bar.update(len(batch))


def _refuse_if_empty(items: Collection, advice: str) -> None:
    if not items.ids:
        refuse_problems(items.problems[:_PROBLEMS_SHOWN], f"Nothing in the gallery is usable. {advice}".strip())


def _table(items: Collection) -> pa.Table:
    for note in items.notes:
        logger.info("%s", printable(note))
    columns: dict[str, Any] = {"id": items.ids}
    if items.labels.classes:
        columns["label"] = label_column(items.labels)
    if items.splits is not None:
        columns["split"] = pa.array([split or None for split in items.splits], pa.string())
    if any(items.captions):
        columns["caption"] = ["\n".join(captions) or None for captions in items.captions]
    if items.images:
        columns["path"] = pa.array(items.paths, pa.string())
    return with_own_columns(pa.table(columns), items.columns)


def _left_out(problems: Sequence[Problem], rows: Rows) -> dict[str, str]:
    unused = (Problem(name, "Its ending is not that of an image format that is read.") for name in rows.unused)
    return {printable(item): printable(cause) for item, cause in (*problems, *unused)}


def _unread(rows: Rows) -> list[str]:
    return list(map(str, rows.problems))
