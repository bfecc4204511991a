"""Delimited text as arrays: a table's columns, a list without a header, or a feature matrix."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array
from data_loaders.sources.cell_types import typed_column
from data_loaders.sources.names import COLUMN_SYNONYMS, class_names, is_number
from data_loaders.sources.tables import Table, column_name, find_table, open_lines, read_records
from data_loaders.sources.text_matrices import read_text_matrix

_ROLES = ("label", "id", "split", "text_row")
_NUMBERS = re.compile(r"[-+]?\d[-+\d.,|eE]*|nan", re.IGNORECASE)
_SYNONYMS = {role: COLUMN_SYNONYMS.get(role, []) for role in _ROLES}


class TableColumn(Array):
    """One column of a table, as strings.

    Args:
        table: The table.
        name: The column's header, in any case.
    """

    def __init__(self, table: Table, name: str) -> None:
        super().__init__(table.path, name, np.array(table[name], dtype=object), table.lines)
        self._table = table

    @property
    def title(self) -> str:
        return self._table.headers[column_name(self.key)]

    def scalars(self) -> pa.Array:
        return typed_column(self._table[self.key])

    def siblings(self) -> list[Array]:
        """All columns of its table."""
        return [TableColumn(self._table, name) for name in self._table.columns]


class TextFile(Array):
    """A whole text file. How it is read depends on what it is wanted for, so it has no shape of its own."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "", None)

    def describe(self) -> str:
        return self.brief

    def features(self) -> Array:
        return read_text_matrix(self.path)

    def column(self, role: str) -> Array | None:
        """From a table, the column of that name. In a list, ids come first on a line and labels last."""
        if table := self.table:
            names = list(table.columns)
            if role == "label" and role not in names:
                raise UserError(f"Name the column of labels, as in {self.path}:COLUMN. Found: {', '.join(names)}.")
            name = role if role in names else names[0 if role == "id" else -1]
            return None if (role, name) == ("id", "label") else TableColumn(table, name)
        lines, cells = self._list
        if role == "label":
            return Array(self.path, "", self._label_cells(cells), lines)
        if role == "id" and cells.shape[1] == 1 and 2 * len(set(cells[:, 0])) <= len(cells):
            return None  # A list of labels alone.
        return Array(self.path, "", cells[:, 0 if role == "id" else -1], lines)

    @cached_property
    def table(self) -> Table | None:
        """The file as a table, if it has a header that names a label, an id, a split or `text_row`."""
        return find_table(self.path, [[role] for role in _ROLES], _SYNONYMS)

    @cached_property
    def _list(self) -> tuple[list[int], np.ndarray]:
        records = _split_lines(self.path)
        if not records:
            raise UserError(f"{self.path} is empty.")
        if _most([bool(_NUMBERS.fullmatch(_last(cells))) for cells in records.values()]):
            records = _numbered_rows(self.path, records)
        first, width = next((line, len(cells)) for line, cells in records.items())
        for line, cells in records.items():
            if len(cells) != width:
                raise UserError(f"{self.path}, line {line} has {len(cells)} cells, and line {first} has {width}.")
        grid = np.array(list(records.values()), dtype=object)
        return list(records), grid[:, (grid != "").any(axis=0)]

    def _label_cells(self, cells: np.ndarray) -> np.ndarray:
        for values in (cells, cells[:, 1:]):
            if values.shape[1] > 1 and all(is_number(cell) and float(cell) in (0, 1) for cell in set(values.ravel())):
                return values.astype(np.float32)
        if cells.shape[1] > 2 and len(set(cells[:, -2])) <= len(cells) / 2:
            raise UserError(
                f"Several columns of {self.path} could be the labels. Add a header row that names one 'label'."
            )
        return cells[:, -1]


def read_text(path: Path) -> Iterator[Array]:
    """List the arrays of a text file.

    Args:
        path: The file.

    Returns:
        The whole file, and each column if it is a CSV or TSV table.
    """
    file = TextFile(path)
    yield file
    # Other text files are read only if a layout names them, because a folder may also hold notes and licences.
    if path.suffix.lower() in (".csv", ".tsv") and file.table:
        yield from (TableColumn(file.table, name) for name in file.table.columns)


def _split_lines(path: Path) -> dict[int, list[str]]:
    """Each line's cells. Spaces separate cells only before a numeric label, as class names may hold them too."""
    with open_lines(path) as file:
        lines = list(file)
    filled = {number: line.strip() for number, line in enumerate(lines, start=1) if line.strip()}
    for delimiter in "\t;,":
        if _most([delimiter in line for line in lines if line.strip()]):
            return dict(read_records(path, iter(lines), delimiter, 1))
    words = {number: line.split() for number, line in filled.items()}
    if not _most([len(cells) > 1 and is_number(cells[-1]) for cells in words.values()]):
        return dict(read_records(path, iter(lines), "\t", 1))
    width = min(len(cells) for cells in list(words.values())[len(words) // 2 :] if len(cells) > 1)
    return {number: line.rsplit(maxsplit=width - 1) for number, line in filled.items()}


def _numbered_rows(path: Path, records: dict[int, list[str]]) -> dict[int, list[str]]:
    """The rows of a list whose labels are numbers, without the titles and header above them."""
    # A file's name or an id has a digit or a dot and no space, so it also marks a first row that lacks its label.
    first = next(
        line
        for line, cells in records.items()
        if _NUMBERS.fullmatch(_last(cells)) or (len(cells) > 1 and re.fullmatch(r"\S*[\d.]\S*", cells[0]))
    )
    rows = {line: cells for line, cells in records.items() if line >= first}
    for line, cells in rows.items():
        if cells[-1] and not _NUMBERS.fullmatch(cells[-1]) and class_names(cells[-1]):
            raise UserError(f"{path}, line {line}: the label {cells[-1]!r} is not a number, as the others are.")
    return rows


def _last(cells: list[str]) -> str:
    return next(cell for cell in reversed(cells) if cell)


def _most(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)
