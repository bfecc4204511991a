"""Adds items to an index and removes them, by id."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from csan_dist.encoders import Encoder
from csan_dist.models.saved import RetrievalModel
from csan_dist.searching.card import IndexCard, Source
from csan_dist.searching.filters import is_list
from csan_dist.searching.gallery_items import Gallery, Indexer, Part, with_own_columns
from csan_dist.searching.raw_gallery import raw_gallery
from csan_dist.searching.updating import source_of, updating
from csan_dist.searching.version import Version
from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Location
from data_loaders.datasets.items import MODALITIES, Modality
from data_loaders.sources.label_values import as_text
from data_loaders.sources.raw.options import NO_COLUMN, RawOptions
from data_loaders.sources.raw.reader import read_raw
from data_loaders.sources.raw.templates import columns_in, is_template
from data_loaders.sources.table_cells import column_name

NewItems: TypeAlias = pd.DataFrame | Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""A data frame, or one row as a mapping, or a list of such rows."""


def edit(
    index: Location,
    model: RetrievalModel,
    encoder: Callable[[Version, Modality], Encoder],
    removed: Sequence[str],
    added: NewItems | None,
) -> IndexCard:
    """Edits the newest version of an index, so that what other writers have done is kept.

    Args:
        index: The index's folder.
        model: The model that built it.
        encoder: Gives that model's encoders.
        removed: The ids to remove.
        added: The items to add, if any.

    Returns:
        What describes the new version.
    """
    with updating(index) as update:
        old = update.old
        old.check_built_by(model)
        indexer, source = Indexer(model, lambda modality, _: encoder(old, modality), old), source_of(old)
        new = None if added is None else _read_new_items(added, indexer, source)
        return update.commit(indexer, _edited(old, indexer, removed, new), source, force=True)


def _read_new_items(items: NewItems, indexer: Indexer, source: Source) -> Gallery:
    """Reads the items of `Index.add`, and refuses them all if one cannot be used.

    Args:
        items: The items.
        indexer: Whose encoders are to make the features of raw items.
        source: What the index was made from. Its column options hold for items that have those columns.
    """
    rows = [items] if isinstance(items, Mapping) else items
    if not (isinstance(rows, pd.DataFrame) or (isinstance(rows, Sequence) and all(map(_is_row, rows)))):
        raise UserError(f"Give the items as a data frame or a list of dictionaries, not as a {type(items).__name__}.")
    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, dtype=object)
    if frame.empty:
        raise UserError("There are no items to add.")
    names = {column_name(str(name)) for name in frame.columns}
    if any(modality in frame and any(map(_is_vector, frame[modality])) for modality in MODALITIES):
        return _of_features(frame, source.modality)
    listed = read_raw(frame, _options(source, names))
    if "id" not in listed.cells:
        raise UserError("Each item needs an `id`.")
    gallery = raw_gallery(replace(listed, unlisted=[]), indexer, source.modality)
    if gallery.left_out:
        causes = [f"{item}: {cause}" for item, cause in gallery.left_out.items()]
        raise UserError("\n".join([*causes, "Nothing was added."]))
    return gallery


def _options(source: Source, names: set[str]) -> RawOptions:
    """The source's column options hold for items that have those columns, and none with the role's own name."""

    def option(role: str, given: str | None) -> str | None:
        if given == NO_COLUMN:
            return None if role == "id" else given
        return given if given and role not in names and set(columns_in(given)) <= names else None

    image = option("image", source.image_column)
    # A path that the caller gives starts in the working directory, and one from a template where the source's do.
    root = (source.images or _folder_of(source.address or ".")) if image and is_template(image) else None
    return RawOptions(
        image,
        option("text", source.text_column),
        option("label", source.label_column),
        option("id", source.id_column),
        images=root,
        is_gallery=True,
    )


def _folder_of(source: str) -> str:
    """Where the paths of a table start: beside it, or in the source itself if that is a folder."""
    path, mark, store_options = source.partition("?") if "://" in source else (source, "", "")
    return (posixpath.dirname(path) if posixpath.splitext(path)[1] else path) + mark + store_options


def _edited(old: Version, indexer: Indexer, removed: Sequence[str], new: Gallery | None = None) -> Gallery:
    """The items of a version after an edit.

    Args:
        old: The version.
        indexer: Has its keys.
        removed: The ids to remove.
        new: The items to add at the end. Each takes over from any item with its id.
    """
    replaced = [id for id in new.items["id"].to_pylist() if id in old.items.row_of] if new else []
    staying = np.setdiff1d(np.arange(old.card.items), old.items.rows([*removed, *replaced]))
    if not (len(staying) or new):
        raise UserError("An index holds at least one item. To remove all, delete its folder.")
    rows, items = staying.tolist(), old.items.table.take(staying)
    parts: dict[Modality, Callable[[], Iterator[Part]]] = {}
    item_rows: dict[Modality, np.ndarray] = {}
    for modality in MODALITIES:
        keys = [known[row] for row in rows] if (known := indexer.known.keys.get(modality)) else []
        having = np.flatnonzero([key is not None for key in keys])
        having = np.concatenate([having, new.rows_with(modality) + len(rows)]) if new else having
        if len(having):
            stored = Part([key for key in keys if key], lambda positions: iter(()))
            parts[modality] = partial(_chained, stored, new.parts.get(modality) if new else None)
            item_rows[modality] = having
    stamps = [indexer.known.stamps[row] for row in rows]
    if new:
        items, stamps = _joined(items, new.items), [*stamps, *(new.stamps or [None] * len(new.items))]
    dropped = {*removed, *replaced}
    stale = {id: cause for id, cause in old.card.stale.items() if id not in dropped}
    return Gallery(items, parts, item_rows, stamps, old.card.left_out, stale, old.card.unread)


def _chained(stored: Part, new: Callable[[], Iterator[Part]] | None) -> Iterator[Part]:
    yield stored
    yield from new() if new else ()


def _is_row(row: object) -> bool:
    return isinstance(row, Mapping)


def _is_vector(cell: object) -> bool:
    return (
        isinstance(cell, np.ndarray | list | tuple) and len(cell) > 0 and isinstance(cell[0], float | int | np.number)
    )


def _of_features(frame: pd.DataFrame, only: Modality | None) -> Gallery:
    """Items whose `image` and `text` cells are rows of features, or are empty."""
    if "id" not in frame or frame["id"].isna().any():
        raise UserError("Each item needs an `id`.")
    parts: dict[Modality, Callable[[], Iterator[Part]]] = {}
    item_rows: dict[Modality, np.ndarray] = {}
    for modality in MODALITIES:
        if modality in frame and only in (None, modality) and len(rows := np.flatnonzero(frame[modality].notna())):
            try:
                features = np.array(frame[modality].iloc[rows].tolist(), np.float32)
            except (ValueError, TypeError):
                raise UserError(f"Beside features, each {modality} must be a row of equally many numbers.") from None
            parts[modality], item_rows[modality] = partial(iter, [Part.of_features(features)]), rows
    if len(set().union(*item_rows.values())) < len(frame):
        raise UserError(f"Each item needs {only or 'image or text'} features.")
    try:
        others = frame.drop(columns=["id", *MODALITIES], errors="ignore")
        columns = {str(name): pa.array(cells, from_pandas=True) for name, cells in others.items()}
        shown: dict[str, pa.Array] = {
            name: _as_texts(columns.pop(name)) for name in ("label", "caption", "path") if name in columns
        }
    except pa.ArrowException as error:
        raise UserError(f"The items' columns cannot be stored: {first_line(error)}") from None
    table = pa.table({"id": pa.array([as_text(id) for id in frame["id"]])} | shown)
    return Gallery(with_own_columns(table, columns), parts, item_rows)


def _as_texts(column: pa.Array) -> pa.Array:
    return column.cast(pa.list_(pa.string()) if is_list(column.type) else pa.string())


def _joined(old: pa.Table, new: pa.Table) -> pa.Table:
    """A column that only one table has is empty in the other."""
    for name in set(old.column_names) & set(new.column_names):
        try:
            then, now = _of_one_type(old[name], new[name])
        except pa.ArrowException:
            raise UserError(f"The column {name!r} holds {old[name].type}, and cannot take {new[name].type}.") from None
        old = old.set_column(old.column_names.index(name), name, then)
        new = new.set_column(new.column_names.index(name), name, now)
    return pa.concat_tables([old, new], promote_options="permissive")


def _of_one_type(old: pa.ChunkedArray, new: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Single values become lists beside lists, and integers floats beside floats. Otherwise the index's type holds."""
    if is_list(old.type) != is_list(new.type):
        old, new = (column if is_list(column.type) else _as_lists(column) for column in (old, new))
    try:
        joined = pa.concat_tables([pa.table({"": old}), pa.table({"": new})], promote_options="permissive")[""]
    except pa.ArrowTypeError:
        return old, new.cast(old.type)
    return joined[: len(old)], joined[len(old) :]


def _as_lists(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([[None if cell is None else [cell] for cell in column.to_pylist()]], pa.list_(column.type))
