"""Raw images and texts as a gallery. What cannot be used is left out and listed, so that it does not cost the job."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from csan_dist.encoders import Encoder, TextReader
from csan_dist.encoders.checking import check_images, texts_where
from csan_dist.encoders.chunks import encode_rows
from csan_dist.models.saved import RetrievalModel
from csan_dist.searching.gallery_items import Gallery, with_own_columns
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Modality
from data_loaders.datasets.pooling import pool_vectors
from data_loaders.sources.raw.collection import Collection, by_caption, by_image, refuse_problems
from data_loaders.sources.raw.listing import Problem, printable
from data_loaders.sources.raw.rows import Rows

logger = logging.getLogger(__name__)

# Two of an encoder's batches, so that the progress bar moves often.
_ITEMS_AT_ONCE = 32
# Where nothing is usable, a few problems show the pattern.
_PROBLEMS_SHOWN = 10
_UNREADABLE = "The model's text encoder knows none of its words."


def raw_gallery(rows: Rows, model: RetrievalModel, modality: Modality | None) -> Gallery:
    """Checks raw items. They are encoded only once the gallery's features are asked for.

    Args:
        rows: The source's rows.
        model: Whose encoders are to make the features.
        modality: The only one to take, if not all that the source has.

    Returns:
        An item for each image, with its captions pooled as in a dataset. If images are not taken, one for each text.
    """
    has = {"image": rows.images is not None, "text": any(rows.captions or ())}
    if modality and not has[modality]:
        raise UserError(f"The gallery has no {modality}s. If a column holds them, name it with --{modality}-column.")
    if modality == "text" or not has["image"] or (not modality and has["text"] and "image" not in model.card.encoders):
        return _of_texts(rows, model)
    encoder = model.encoder("image")
    listed = by_image(rows, reads_splits=False)
    items = listed.without(check_images(listed.images)[1])
    _refuse_if_empty(items, "If a table's paths start elsewhere, pass --images FOLDER; for its texts, --modality text.")
    features: dict[Modality, Callable[[], Iterator[np.ndarray]]] = {
        "image": partial(_encoded, encoder, [[image] for image in items.images])
    }
    item_rows: dict[Modality, np.ndarray] = {}
    problems = [*items.problems, *(Problem(str(image), "The table does not name it.") for image in rows.unlisted)]
    if has["text"] and not modality and "text" in model.card.encoders:
        reader = cast(TextReader, model.encoder("text"))
        readable = _readable_captions(items, reader, problems)
        if captioned := [row for row, captions in enumerate(readable) if captions]:
            features["text"] = partial(_encoded, reader, [readable[row] for row in captioned])
            item_rows |= {"text": np.array(captioned)} if len(captioned) < len(readable) else {}
    return Gallery(_table(items), features, item_rows, _left_out(problems, rows))


def _of_texts(rows: Rows, model: RetrievalModel) -> Gallery:
    reader, listed = cast(TextReader, model.encoder("text")), by_caption(rows)
    unreadable = texts_where(reader.unreadable, [text for (text,) in listed.captions])
    items = listed.without(dict.fromkeys(unreadable, _UNREADABLE))
    _refuse_if_empty(items, "")
    return Gallery(
        _table(items), {"text": partial(_encoded, reader, items.captions)}, {}, _left_out(items.problems, rows)
    )


def _readable_captions(items: Collection, reader: TextReader, problems: list[Problem]) -> list[list[str]]:
    """Each item's captions, without those that the encoder cannot read, which are added to the problems."""
    places = [(row, number) for row, captions in enumerate(items.captions) for number in range(len(captions))]
    texts = [text for captions in items.captions for text in captions]
    unreadable = set(texts_where(reader.unreadable, texts))
    readable: list[list[str]] = [[] for _ in items.captions]
    for position, (row, number) in enumerate(places):
        if position in unreadable:
            problems.append(Problem(f"{items.where(row)}, caption {number + 1}", _UNREADABLE))
        else:
            readable[row].append(texts[position])
    return readable


def _refuse_if_empty(items: Collection, advice: str) -> None:
    if not items.ids:
        refuse_problems(items.problems[:_PROBLEMS_SHOWN], f"Nothing in the gallery is usable. {advice}".strip())


def _encoded(encoder: Encoder, items: Sequence[Sequence[Any]]) -> Iterator[np.ndarray]:
    for start in tqdm(range(0, len(items), _ITEMS_AT_ONCE), desc="Encoding", unit=" batches", delay=2):
        part = items[start : start + _ITEMS_AT_ONCE]
        yield pool_vectors(encode_rows(encoder, part), np.array(list(map(len, part))))


def _table(items: Collection) -> pa.Table:
    for note in items.notes:
        logger.info("%s", printable(note))
    columns: dict[str, Any] = {"id": items.ids}
    if items.labels.classes:
        names = items.labels.names()
        columns["label"] = names if items.labels.is_multi else [next(iter(of_item), None) for of_item in names]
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
