"""The user's own columns: the arrays beside the features that hold a value a row and have no role in the layout."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.datasets.columns import STRING_COLUMNS
from data_loaders.datasets.items import Items
from data_loaders.sources.arrays import Array, ArrayStack
from data_loaders.sources.catalog import listing
from data_loaders.sources.matching import HOW_TO_NAME, Match
from data_loaders.sources.names import as_text, split_in_name
from data_loaders.sources.tables import column_name

_ID_NAMES = ("id", "ids")


def with_user_columns(
    items: Items, match: Match, image: ArrayStack, text: ArrayStack, item_of_text: np.ndarray
) -> Items:
    """Keep each spare array that has a value for each image, or for each text, which gives each item a list.

    They are taken from the files in use, and from files that hold nothing but columns. Such a file is joined by id
    if it and the features both have ids, and otherwise by position.

    Args:
        items: The items, of which those with an image come first.
        match: The layout's arrays, and the spare ones.
        image: The images' features.
        text: The texts' features.
        item_of_text: The item of each text.

    Returns:
        The items with their `extras`, and with notes on what was kept and what was not.
    """
    in_use = {array.path for array in match.used}
    files: dict[Path, list[Array]] = defaultdict(list)
    for array in match.spare:
        files[array.path].append(array)

    columns: dict[str, pa.Array] = {}
    kept: set[Array] = set()
    by_position: list[Array] = []
    for path, arrays in files.items():
        if path not in in_use and any(array.length is None for array in arrays):
            continue
        ids = next((array for array in arrays if column_name(array.key) in _ID_NAMES), None)
        if path in in_use or ids is None or "ids" not in match.arrays:
            by_position += [array for array in arrays if array.length is not None]
        elif (rows := _rows_by_id(ids, items.ids)) is not None:
            kept.add(ids)
            for array in arrays:
                if array is not ids and array.length == ids.length and (values := array.scalars()) is not None:
                    columns[_stored_name(array.title, array, columns)] = values.take(rows)
                    kept.add(array)

    for name, parts in _by_name(by_position, match):
        is_caption = column_name(name) == "caption"
        # Where there are as many texts as images, only a column of captions is taken to go by text.
        if not (is_caption and _fits(parts, text)) and (values := _stacked(parts, image)) is not None:
            values = pa.concat_arrays([values, pa.nulls(len(items.ids) - len(values), values.type)])
        elif (values := _stacked(parts, text)) is not None:
            offsets = np.append(0, np.cumsum(items.vector_counts("text")))
            values = pa.ListArray.from_arrays(offsets, values.take(np.argsort(item_of_text, kind="stable")))
            values = _as_lines(values) if is_caption else values
        else:
            continue
        arrays = [array for array in parts if array is not None]
        columns[_stored_name(name, arrays[0], columns)] = values
        kept.update(arrays)

    _refuse_unused_files(match, in_use | {array.path for array in kept})
    notes = list(items.notes)
    if left_out := [array for array in match.spare if array.path in in_use and array not in kept]:
        notes.append(f"Not kept, as they hold no single value for each image or text: {listing(left_out)}.")
    return replace(items, extras=columns, notes=notes)


def _rows_by_id(array: Array, ids: Sequence[str]) -> pa.Array | None:
    """Each item's row in a file, or null. None if the file's ids repeat or name no item."""
    if array.scalars() is None:
        return None
    row_of = {as_text(value): row for row, value in enumerate(array.values().tolist())}
    rows = pa.array([row_of.get(name) for name in ids], pa.int64())
    return rows if len(row_of) == array.length and rows.null_count < len(rows) else None


def _by_name(arrays: Sequence[Array], match: Match) -> list[tuple[str, list[Array | None]]]:
    """Each column's name with its one array, or with its array in each split, as `train_price` and `test_price`."""
    splits = match.part_splits()
    whole: list[tuple[str, list[Array | None]]] = []
    by_split: dict[str, list[Array | None]] = defaultdict(lambda: [None] * len(splits))
    for array in arrays:
        split, name = split_in_name(array.title)
        split = split or split_in_name(array.path.stem)[0]
        if name and split and split in splits and by_split[name][splits.index(split)] is None:
            by_split[name][splits.index(split)] = array
        else:
            whole.append((array.title, [array]))
    return [*whole, *by_split.items()]


def _fits(parts: Sequence[Array | None], rows: ArrayStack) -> bool:
    counts = rows.counts if len(parts) > 1 else [sum(rows.counts)]
    return all(array is None or array.length == count for array, count in zip(parts, counts, strict=True))


def _stacked(parts: Sequence[Array | None], rows: ArrayStack) -> pa.Array | None:
    """The parts as one column, with nulls for a split that lacks it. None if their lengths or types do not fit."""
    if not _fits(parts, rows):
        return None
    columns = [pa.nulls(rows.counts[part]) if array is None else array.scalars() for part, array in enumerate(parts)]
    if any(column is None for column in columns):
        return None
    tables = [pa.table({"values": column}) for column in columns]
    try:
        return pa.concat_tables(tables, promote_options="permissive")["values"].combine_chunks()
    except pa.ArrowException:
        return None


def _as_lines(captions: pa.ListArray) -> pa.Array:
    """Each item's captions as one string, with a line for each."""
    lines = ((" ".join(as_text(caption).split()) for caption in own) for own in captions.to_pylist())
    return pa.array(map("\n".join, lines), pa.string())


def _stored_name(name: str, array: Array, columns: dict[str, pa.Array]) -> str:
    """`caption` and `path` are spelt as the product looks for them. A repeated name gets its file's as a prefix."""
    if column_name(name) in STRING_COLUMNS:
        name = column_name(name)
    while name in columns:
        name = f"{array.path.stem}_{name}"
    return name


def _refuse_unused_files(match: Match, used: set[Path]) -> None:
    resolved = {path.resolve() for path in used}
    if unused := [path for path in match.named_files if path.resolve() not in resolved]:
        raise UserError(f"{unused[0]} has no place in the {match.layout.name} layout. Leave it out.\n{HOW_TO_NAME}")
