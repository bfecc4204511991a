"""The ids and columns of an index's items."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from csan_dist.searching.filters import ColumnValues, Where, json_value
from data_loaders.common.errors import UserError, unknown
from data_loaders.datasets.columns import RENAMING_PREFIX
from data_loaders.sources.names import COLUMN_SYNONYMS

SHOWN_COLUMNS = ("id", "label", "caption", "path")
"""The columns that are fields of a result. All others are among its `columns`."""
_NOT_OFFERED = ("id", "caption", "path", "split")
"""These can be filtered by, but say nothing that a visitor would choose by."""


class ItemTable:
    """Looks items up by id, by row and by the values in their columns.

    Args:
        table: A row for each item.

    Attributes:
        table: The same.
    """

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._values: dict[str, ColumnValues] = {}

    @cached_property
    def row_of(self) -> dict[str, int]:
        """Each id's row."""
        return {id: row for row, id in enumerate(self.table["id"].to_pylist())}

    def rows(self, ids: Iterable[str]) -> list[int]:
        """The rows of these ids. An unknown id is refused."""
        try:
            return [self.row_of[id] for id in ids]
        except KeyError as error:
            first = next(iter(self.row_of))
            raise UserError(f"The index has no item with the id {error.args[0]!r}. Its first is {first!r}.") from None

    def values(self, name: str) -> list[Any]:
        """A column's cells, which are all None if there is no such column."""
        return list(self.table[name].to_pylist()) if name in self.table.column_names else [None] * len(self.table)

    def records(self, rows: Iterable[int]) -> list[dict[str, Any]]:
        """For each of these rows, the `id`, `label`, `caption`, `path` and `columns` of a result."""
        columns = dict(zip(self.table.column_names, self.table.columns, strict=True))
        shown = {name: columns.pop(name, None) for name in SHOWN_COLUMNS}
        return [
            {name: None if column is None else column[row].as_py() for name, column in shown.items()}
            | {"columns": {name: json_value(column[row].as_py()) for name, column in columns.items()}}
            for row in rows
        ]

    def matching(self, where: Where | None) -> np.ndarray | None:
        """For each item, whether it passes a filter. It is None if there is no filter."""
        if where is not None and not isinstance(where, Mapping):
            raise UserError(f"`where` maps columns to values, as in {{'label': 'dog'}}, and cannot be {where!r}.")
        matches = [self._values_of(self._named(str(name))).matching(value) for name, value in (where or {}).items()]
        return reduce(np.logical_and, matches) if matches else None

    def filter_values(self, max_values: int) -> dict[str, list[tuple[Any, int]]]:
        """As `Index.filter_values`."""
        offered = {}
        for name in self.table.column_names:
            with suppress(UserError):  # A column of nested values cannot be filtered by.
                counts = [] if name in _NOT_OFFERED else self._values_of(name).counts()
                tells_apart = len(counts) > 1 or any(count < len(self.table) for _, count in counts)
                if tells_apart and len(counts) <= max_values and counts[0][1] > 1:
                    offered[name] = counts
        return offered

    def _named(self, name: str) -> str:
        """Case is ignored, and a renamed column answers to the user's name for it, as `label` does to `category`."""
        names = self.table.column_names
        by_folded_name = {known.casefold(): known for known in names}
        folded = name.casefold()
        roles = [role for role in ("label", "split") if folded in COLUMN_SYNONYMS[role]]
        for spelling in (folded, RENAMING_PREFIX + folded, *roles):
            if spelling in by_folded_name:
                return str(by_folded_name[spelling])
        raise unknown("column", name, names)

    def _values_of(self, name: str) -> ColumnValues:
        if name not in self._values:
            self._values[name] = ColumnValues(name, self.table[name])
        return self._values[name]
