"""Delimited text as arrays: a table's columns, a list without a header, or a feature matrix."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array, only_vector_column
from data_loaders.sources.cell_types import TextColumn
from data_loaders.sources.delimited_text import open_lines, read_records
from data_loaders.sources.feature_columns import is_numeric_cell
from data_loaders.sources.label_values import indicator_columns
from data_loaders.sources.names import COLUMN_SYNONYMS, INDEX_COLUMN, class_names, is_id_name, is_number
from data_loaders.sources.table_cells import HEADER_WITHIN_LINES, Table, column_name
from data_loaders.sources.tables import find_table
from data_loaders.sources.text_feature_tables import FeatureTable
from data_loaders.sources.text_matrices import read_text_matrix

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".list")
_OPENS_LIST = re.compile(r"[\[({]\s*(np\.|[-+.\d])")
_ROLES = ("label", "id", "split", "text_row")
_NUMBERS = re.compile(r"[-+]?\d[-+\d.,|eE]*|nan", re.IGNORECASE)
_FILE_AND_CLASS = re.compile(r"(.+\.(?:jpe?g|png|webp|gif|bmp|tiff?|txt))\s+(.+)", re.IGNORECASE)
_SYNONYMS = {role: COLUMN_SYNONYMS.get(role, []) for role in _ROLES}


class TableColumn(TextColumn):
    """One column of a table, as strings.

    Args:
        path: The table's file, as the user spelt it.
        table: The table.
        name: The column's header, in any case.
    """

    def __init__(self, path: Path, table: Table, name: str) -> None:
        super().__init__(path, name, table[name], table.lines)
        self._table, self._typed = table, table.typed.get(column_name(name))
        if self._typed is not None and pa.types.is_nested(self._typed.type):
            self.data = np.fromiter(self._typed.to_pylist(), dtype=object, count=len(table))

    def where(self, row: int) -> str:
        return f"{self.path}, {self._table.unit} {self._table.lines[row]}"

    def scalars(self) -> pa.Array | None:
        if self._typed is None:
            return super().scalars()
        return None if pa.types.is_nested(self._typed.type) else self._typed

    @property
    def title(self) -> str:
        return self._table.headers[column_name(self.key)]

    def siblings(self) -> Sequence[Array]:
        self.beside = self.beside or table_columns(self.path, self._table)
        return self.beside


def table_columns(path: Path, table: Table) -> list[Array]:
    """List a table's columns.

    Args:
        path: The table's file, as the user spelt it.
        table: The table.

    Returns:
        Each column that has a header, and a data frame's index, which has none.
    """
    columns: list[Array] = [TableColumn(path, table, name) for name in table.columns]
    if path.suffix.lower() in TEXT_SUFFIXES and INDEX_COLUMN not in table.columns:
        with open_lines(path) as file:
            above = [line for line in itertools.islice(file, table.lines[0] - 1) if line.strip(' ,;\t"\r\n')]
            if above and (corner := re.match(r'(?:"")?([,;\t])', above[-1])):
                records = read_records(path, itertools.chain(above[-1:], file), corner[1], table.lines[0] - 1)
                first_cells = {line: cells[0] for line, cells in records}
                cells = [first_cells.get(line, "") for line in table.lines]
                columns += [TextColumn(path, INDEX_COLUMN, cells, table.lines)] if any(cells) else []
    for column in columns:
        column.beside = columns
    return columns


class TextFile(Array):
    """A whole text file. How it is read depends on what it is wanted for, so it has no shape of its own."""

    is_lone_array = False

    def __init__(self, path: Path) -> None:
        super().__init__(path, "", None)

    def features(self) -> Array:
        return self._features

    def listed(self) -> list[Array]:
        """Its columns if it has a header, with those that are certainly features left out or gathered by modality."""
        numbers = self._feature_table
        if numbers.features.is_wide:
            groups = numbers.features.by_modality
            return [*(numbers.matrix(name, positions) for name, positions in groups.items()), *numbers.other_columns]
        table = self.table
        # A file without the usual headers is no concern until it is used.
        with suppress(UserError):
            table = table or self._table_with_any_header
        return table_columns(self.path, table) if table else []

    @cached_property
    def _feature_table(self) -> FeatureTable:
        return FeatureTable(self.path)

    @cached_property
    def _features(self) -> Array:
        numbers = self._feature_table
        with open_lines(self.path) as file:
            has_lists = any(_OPENS_LIST.search(line) for line in itertools.islice(file, HEADER_WITHIN_LINES))
        table = (self.table or self._table_with_any_header) if has_lists and not numbers.features.is_wide else None
        if table and (vectors := only_vector_column(table_columns(self.path, table))):
            return vectors.features()
        if numbers.has_other_columns and numbers.features.positions:
            return numbers.matrix("", numbers.features.positions)
        return read_text_matrix(self.path)

    @cached_property
    def _table_with_any_header(self) -> Table | None:
        """The file as a table, if a row of several words heads it."""
        with open_lines(self.path) as file:
            for line in itertools.islice(file, HEADER_WITHIN_LINES):
                delimiter = max("\t;,", key=line.count)
                cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
                if any(map(is_numeric_cell, cells)) or _OPENS_LIST.search(line):
                    break
                if len(names := [cell for cell in cells if cell]) > 1 or (names and cells[1:] == names):
                    return find_table(self.path, [names])
        return None

    def column(self, role: str) -> Array | None:
        """From a table, the column of that name. In a list, ids come first on a line and labels last."""
        if table := self.table:
            names = list(table.columns)
            if role == "label" and role not in names:
                if indicators := indicator_columns(table_columns(self.path, table)):
                    return indicators
                raise UserError(f"Name the column of labels, as in {self.path}:COLUMN. Found: {', '.join(names)}.")
            ids = next(filter(is_id_name, names), names[0])
            name = role if role in names else ids if role == "id" else names[-1]
            return None if (role, name) == ("id", "label") else TableColumn(self.path, table, name)
        lines, cells = self._list
        if role == "id":
            is_labels_alone = cells.shape[1] == 1 and 2 * len(set(cells[:, 0])) <= len(cells)
            return None if is_labels_alone else Array(self.path, "", cells[:, 0], lines)
        array = Array(self.path, "", self._label_cells(cells) if role == "label" else cells[:, -1], lines)
        array.beside = [
            TextColumn(self.path, f"column {position + 1}", cells[:, position].tolist(), lines)
            for position in range(cells.shape[1] - (array.shape[1:] or (1,))[0])
        ]
        return array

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
    if path.suffix.lower() in (".csv", ".tsv"):
        yield from file.listed()


def _split_lines(path: Path) -> dict[int, list[str]]:
    """Each line's cells. Spaces separate cells only before a numeric label or after a file's name."""
    with open_lines(path) as file:
        lines = list(file)
    filled = {number: line.strip() for number, line in enumerate(lines, start=1) if line.strip()}
    for delimiter in "\t;,":
        if _most([delimiter in line for line in lines if line.strip()]):
            return dict(read_records(path, iter(lines), delimiter, 1))
    words = {number: line.split() for number, line in filled.items()}
    if _most([len(cells) > 1 and is_number(cells[-1]) for cells in words.values()]):
        width = _cells_a_line(list(words.values())[len(words) // 2 :])
        return {number: line.rsplit(maxsplit=width - 1) for number, line in filled.items()}
    if _most([bool(_FILE_AND_CLASS.fullmatch(line)) for line in filled.values()]):
        matches = {number: _FILE_AND_CLASS.fullmatch(line) for number, line in filled.items()}
        return {number: list(found.groups()) if found else [filled[number]] for number, found in matches.items()}
    return dict(read_records(path, iter(lines), "\t", 1))


def _cells_a_line(rows: Sequence[Sequence[str]]) -> int:
    """Only the label, or the columns of 0 and 1, are split off a line's end. All before them is the id."""
    rows = [words for words in rows if len(words) > 1]
    width = min(map(len, rows))
    flags = 0
    while flags < width and all(is_number(words[-1 - flags]) and float(words[-1 - flags]) in (0, 1) for words in rows):
        flags += 1
    if flags > 1:
        return min(width, flags + 1)
    is_only_numbers = all(is_number(word) for words in rows for word in words[1:]) and len(set(map(len, rows))) == 1
    return width if is_only_numbers and len({words[0] for words in rows}) == len(rows) else 2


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
