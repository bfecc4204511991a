"""The user's own columns: the arrays beside the features that hold a value a row and have no role in the layout."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.datasets.columns import STRING_COLUMNS
from data_loaders.datasets.items import Items
from data_loaders.sources.alignment import Alignment
from data_loaders.sources.arrays import Array, ArrayStack
from data_loaders.sources.catalog import ARRAYS_SHOWN, listing
from data_loaders.sources.cell_types import TextColumn
from data_loaders.sources.joining import NO_ROW, Join, is_row_index
from data_loaders.sources.matching import HOW_TO_NAME, Match
from data_loaders.sources.names import as_text, is_unnamed, split_in_name
from data_loaders.sources.shards import require_same_shards, stacked_scalars
from data_loaders.sources.table_cells import column_name


def with_user_columns(
    items: Items, match: Match, alignment: Alignment, image: ArrayStack, text: ArrayStack, item_of_text: np.ndarray
) -> Items:
    """Keep each spare array that has a value for each image, or for each text, which gives each item a list.

    They are taken from the files in use, and from files that hold nothing but columns. Such a file is joined by id
    if it and the features both have ids, and otherwise by position.

    Args:
        items: The items, of which those with an image come first.
        match: The layout's arrays, and the spare ones.
        alignment: How the rows of each file belong to the images.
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
    per_text = {array.path for array in text.arrays} - {array.path for array in image.arrays}
    for path, arrays in files.items():
        if path not in in_use and any(array.length is None for array in arrays):
            continue
        join = alignment.join_of(path) if path in in_use else alignment.join_file(arrays)
        if join is None or path in {array.path for array in text.arrays}:
            if path in in_use or not alignment.has_other_ids(arrays):
                by_position += [array for array in arrays if array.length is not None]
            continue
        for array in arrays:
            if not _is_key(array, alignment) and (values := joined_values(array, join)) is not None:
                values = pa.concat_arrays([values, pa.nulls(len(items.ids) - len(values), values.type)])
                columns[stored_name(array.title, array, columns)] = values
                kept.add(array)
    keys = {array for array in match.spare if _is_key(array, alignment)}
    by_position = [array for array in by_position if array not in keys]
    require_same_shards([*image.arrays, *(array for array in by_position if array.length == sum(image.counts))])

    for name, parts in _by_name(by_position, match):
        is_caption = column_name(name) == "caption"
        paths = {array.path for array in parts if array is not None}
        is_joined = any(array.path in paths for join in alignment.joins for array in join.other.arrays)
        if is_joined and not paths & {array.path for array in [*image.arrays, *text.arrays]}:
            continue  # Each split's file has an order of its own.
        # Where there are as many texts as images, only captions and the columns of the texts' own file go by text.
        by_text = _fits(parts, text) and (is_caption or (is_joined and paths <= per_text))
        if not by_text and (values := _stacked(parts, image)) is not None:
            values = pa.concat_arrays([values, pa.nulls(len(items.ids) - len(values), values.type)])
        elif (values := _stacked(parts, text)) is not None:
            offsets = np.append(0, np.cumsum(items.vector_counts("text")))
            values = pa.ListArray.from_arrays(offsets, values.take(np.argsort(item_of_text, kind="stable")))
            if is_caption:
                values = _as_lines(values)
            elif (items.vector_counts("text") == 1).all():
                values = values.flatten()
        else:
            continue
        arrays = [array for array in parts if array is not None]
        columns[stored_name(name, arrays[0], columns)] = values
        kept.update(arrays)

    used_files = in_use | {array.path for array in kept} | {join.other.arrays[0].path for join in alignment.joins}
    _refuse_unused_files(match, used_files)
    notes = [*items.notes, *alignment.notes()]
    if left_out := [array for array in match.spare if array.path in used_files and array not in kept | keys]:
        notes.append(f"Not kept, as they hold no single value for each image or text: {listing(left_out)}.")
    if indexes := [array.brief for array in match.spare if isinstance(array, TextColumn) and is_row_index(array)]:
        notes.append(f"Taken as a data frame's index, and not as data: {', '.join(indexes)}.")
    for features in [*image.arrays, *text.arrays]:
        if beside := [array.title for array in features.siblings() if not features.key and _is_noteworthy(array)]:
            notes.append(f"Not taken as features in {features.path.name}: {', '.join(beside)}.")
    if unused := [path.name for path in match.found_files if path not in used_files]:
        more = f" and {len(unused) - ARRAYS_SHOWN:,} more" if len(unused) > ARRAYS_SHOWN else ""
        notes.append(f"Not used: {', '.join(unused[:ARRAYS_SHOWN])}{more}.")
    return replace(items, extras=columns, notes=notes)


def joined_values(array: Array, join: Join) -> pa.Array | None:
    """Put a column of another file in the order of the items.

    Args:
        array: The column.
        join: Which item each of the file's rows belongs to.

    Returns:
        A value for each item, which is null where the file has no row. None if the array is no column of the file,
        or if an id has several rows that differ in it.
    """
    values = array.scalars() if array.length == len(join.item_of_row) else None
    if values is None:
        return None
    rows = join.row_of_item()
    matched = np.flatnonzero(join.item_of_row != NO_ROW)
    if not join.other.is_unique and not values.take(matched).equals(values.take(rows[join.item_of_row[matched]])):
        return None
    return values.take(pa.array(rows, mask=rows == NO_ROW))


def _is_key(array: Array, alignment: Alignment) -> bool:
    """Whether it only says which row is which: a data frame's index, or ids that are stored as the items' ids."""
    keys = [*alignment.ids(), *(part for join in alignment.joins for part in join.other.arrays)]
    return is_row_index(array) or array.identity in {key.identity for key in keys}


def _is_noteworthy(array: Array) -> bool:
    """An index with a header of its own has another note, or none if pandas merely counted the rows."""
    return is_unnamed(array.key) or not is_row_index(array)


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
    return stacked_scalars(columns)


def _as_lines(captions: pa.ListArray) -> pa.Array:
    """Each item's captions as one string, with a line for each."""
    lines = ((" ".join(as_text(caption).split()) for caption in own) for own in captions.to_pylist())
    return pa.array(map("\n".join, lines), pa.string())


def stored_name(name: str, array: Array, columns: Collection[str]) -> str:
    """Name a column that is to be kept.

    Args:
        name: The user's own name for it.
        array: The column.
        columns: The names that are in use.

    Returns:
        The name, with `caption` and `path` spelt as the product looks for them. A repeated name gets its file's as a
        prefix.
    """
    if column_name(name) in STRING_COLUMNS:
        name = column_name(name)
    while name in columns:
        name = f"{array.path.stem}_{name}"
    return name


def _refuse_unused_files(match: Match, used: set[Path]) -> None:
    resolved = {path.resolve() for path in used}
    if unused := [path for path in match.named_files if path.resolve() not in resolved]:
        raise UserError(f"{unused[0]} has no place in the {match.layout.name} layout. Leave it out.\n{HOW_TO_NAME}")
