"""New labels and columns for items whose vectors stay as they are."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels
from data_loaders.sources.alignment import joined
from data_loaders.sources.arrays import Array
from data_loaders.sources.catalog import Catalog, Source, listing
from data_loaders.sources.joining import Join, Key, find_join, is_row_index, keys_beside
from data_loaders.sources.label_values import name_classes, read_labels, renamed
from data_loaders.sources.table_cells import column_name
from data_loaders.sources.user_columns import joined_values, stored_name

_DATASET = Path("dataset")


def with_new_labels(items: Items, source: Source, classes: Source | None, join_on: Sequence[str]) -> Items:
    """Replace the labels of a stored dataset's items.

    Args:
        items: The items.
        source: The name of one of their kept columns, a table as `FILE[:COLUMN]` or in memory, or "none".
        classes: The names of numbered classes, in order.
        join_on: The names of the id columns, if the user gave them.

    Returns:
        The items with the new labels, and a note that says where those came from.
    """
    if isinstance(source, str) and source == "none":
        return replace(
            items, labels=Labels.from_names([()] * len(items.ids)), notes=[*items.notes, "The labels were removed."]
        )
    kept = {column_name(array.key): array for array in _stored_columns(items)}
    notes = []
    if isinstance(source, str) and column_name(source) in kept:
        array = kept[column_name(source)]
    elif isinstance(source, str) and not Path(source).suffix and not Path(source).exists() and ":" not in source:
        raise UserError(f"{source!r} is no file, and no column of the dataset. Its columns: {', '.join(kept)}.")
    else:
        picked = Catalog().pick(source, "labels")
        column = picked.column("label") or picked
        join = _join(items, column, keys_beside([column], [len(column.values())]), join_on)
        array, notes = joined([column], join), [join.note()]
        used = {column.identity, join.other.arrays[0].identity}
        if unused := [a for a in column.siblings() if a.key and a.identity not in used and not is_row_index(a)]:
            notes.append(f"Not used for the labels: {listing(unused)}. --columns keeps a table's columns.")
    labels, _ = read_labels([array], [len(items.ids)])
    if classes is None:
        labels = renamed(labels, labels.classes)
    else:
        picked = Catalog().pick(classes, "classes")
        labels = name_classes(labels, picked.column("classes") or picked)
    notes = list(dict.fromkeys([*items.notes, f"The labels were replaced by {array.brief}.", *notes]))
    return replace(items, labels=labels, notes=notes, origins={"label": array.where})


def with_new_columns(items: Items, source: Source, join_on: Sequence[str]) -> Items:
    """Add a table's columns to a stored dataset's items. Each takes the place of any kept column of its name.

    Args:
        items: The items.
        source: A table with a column of ids, as a file or in memory.
        join_on: The names of the id columns, if the user gave them.

    Returns:
        The items with the new columns, and notes on what was kept.
    """
    arrays = Catalog().table(source, "columns")
    keys = [Key.of([array]) for array in arrays if array.length is not None and array.scalars() is not None]
    join = _join(items, arrays[0], keys, join_on)
    join.other.check()
    extras, added, left_out = dict(items.extras), [], []
    old_names = {column_name(name): name for name in extras}
    for array in arrays:
        if array is join.other.arrays[0] or is_row_index(array):
            continue
        # The captions must stay those that the stored vectors were made from.
        is_fixed = column_name(array.title) in ("id", "label", "split") or (
            column_name(array.title) == "caption" and "caption" in extras
        )
        if is_fixed or (values := joined_values(array, join)) is None:
            left_out.append(array)
        else:
            added.append(old_names.get(column_name(array.title)) or stored_name(array.title, array, extras))
            extras[added[-1]] = values
    notes = [f"Took the columns {', '.join(added) or '(none)'} from {arrays[0].path.name}.", join.note()]
    if left_out:
        notes.append(f"Not kept as columns: {listing(left_out)}.")
    return replace(items, extras=extras, notes=[*items.notes, *notes])


class _StoredColumn(Array):
    def __init__(self, name: str, values: Sequence[object], ids: Sequence[str]) -> None:
        super().__init__(_DATASET, name, np.fromiter(values, dtype=object, count=len(values)))
        self._ids = ids

    def where(self, row: int) -> str:
        return f"The column {self.key!r} of the item {self._ids[row]!r}"


def _stored_columns(items: Items) -> list[Array]:
    columns = {"id": items.ids, **items.extras}
    return [
        _StoredColumn(name, values.to_pylist() if isinstance(values, pa.Array) else values, items.ids)
        for name, values in columns.items()
    ]


def _join(items: Items, array: Array, keys: Sequence[Key], join_on: Sequence[str]) -> Join:
    """Rows are never joined by position here, because a dataset stores them split by split."""
    ids, *others = _stored_columns(items)
    own_keys = [Key.of([column]) for column in others if column.scalars() is not None]
    if join := find_join([Key.of([ids]), *own_keys], keys, join_on):
        return join
    raise UserError(
        f"{array.path} has no column with the dataset's ids, which look like {items.ids[0]!r}.\n"
        "Add one named `id`, or name the column with --join-on COLUMN."
    )
