"""Text files with a column for each feature, and with ids, row numbers or labels in further columns."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array
from data_loaders.sources.cell_types import TextColumn
from data_loaders.sources.delimited_text import open_lines
from data_loaders.sources.feature_columns import SAMPLE_ROWS, find_feature_columns, is_numeric_cell
from data_loaders.sources.matrices import Streamed, batch_rows
from data_loaders.sources.names import INDEX_COLUMN
from data_loaders.sources.quoting import split_records
from data_loaders.sources.table_cells import HEADER_WITHIN_LINES

_DELIMITERS = "\t;, "
# Enough of a cell for the user to recognise it.
_CHARACTERS_QUOTED = 40


class FeatureTable:
    """A text file taken as rows of numbers with other cells beside them. Making one reads only its first lines.

    Args:
        path: The file.

    Attributes:
        features: Which of its columns are features.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with open_lines(path) as file:
            head = list(itertools.islice(file, HEADER_WITHIN_LINES + SAMPLE_ROWS))
        trials = {delimiter: _first_records(head, delimiter) for delimiter in _DELIMITERS}
        numbers = {key: [sum(map(is_numeric_cell, cells)) for _, cells in found] for key, found in trials.items()}
        self._delimiter = max(_DELIMITERS, key=lambda delimiter: sum(numbers[delimiter]))
        records, counts = trials[self._delimiter], numbers[self._delimiter]
        most = max(counts, default=0)
        first = next((row for row, count in enumerate(counts) if 2 * count > most), len(records))
        if first + 1 < len(records) and _is_numbered_header(records[first][1]):
            first += 1
        rows = [cells for _, cells in records[first : first + SAMPLE_ROWS]]
        self._width = len(rows[0]) if rows else 0
        self._first_line = records[first][0] if rows else 1
        self._header = records[first - 1][1] if first else []
        samples = list(zip(*(cells for cells in rows if len(cells) == self._width), strict=True))
        self._names = _column_names(self._header, samples)
        self.features = find_feature_columns(self._names, samples)
        chosen = set(self.features.positions)
        self._other_positions = [at for at, cells in enumerate(samples) if at not in chosen and any(cells)]

    @property
    def has_other_columns(self) -> bool:
        """Whether the file holds more than features."""
        return bool(self._other_positions)

    @cached_property
    def other_columns(self) -> list[Array]:
        """The columns that are no features."""
        if not self._other_positions:
            return []
        lines, columns = self._lines_and_other_cells
        names = self._names or [f"column {position + 1}" for position in range(self._width)]
        arrays: list[Array] = [
            TextColumn(self._path, names[position] or INDEX_COLUMN, cells, lines)
            for position, cells in zip(self._other_positions, columns, strict=True)
        ]
        for array in arrays:
            array.beside = arrays
        return arrays

    def matrix(self, key: str, positions: Sequence[int]) -> Array:
        """Take some columns as a matrix.

        Args:
            key: The matrix's name.
            positions: The columns.

        Returns:
            The matrix, which is parsed as its rows are asked for.
        """
        lines, _ = self._lines_and_other_cells
        data = Streamed((len(lines), len(positions)), np.dtype(np.float64), partial(self._batches, positions))
        array = Array(self._path, key, data, lines)
        array.beside = self.other_columns
        return array

    @cached_property
    def _lines_and_other_cells(self) -> tuple[list[int], list[list[str]]]:
        lines = []
        columns: list[list[str]] = [[] for _ in self._other_positions]
        for line, cells in self._rows():
            lines.append(line)
            for column, position in zip(columns, self._other_positions, strict=True):
                column.append(cells[position])
        return lines, columns

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        with open_lines(self._path) as file:
            lines = itertools.islice(file, self._first_line - 1, None)
            for record in split_records(self._path, lines, self._delimiter, self._first_line, "csv"):
                line, cells = record.line, _stripped(record.cells)
                if cells == self._header or not any(cells):
                    continue
                if len(cells) < self._width or any(cells[self._width :]):
                    raise UserError(
                        f"{self._path}, line {line} has {len(cells)} values, "
                        f"and line {self._first_line} has {self._width}."
                    )
                yield line, cells

    def _batches(self, positions: Sequence[int]) -> Iterator[np.ndarray]:
        vectors = (self._vector(line, [cells[at] for at in positions]) for line, cells in self._rows())
        while batch := list(itertools.islice(vectors, batch_rows((0, len(positions))))):
            yield np.stack(batch)

    def _vector(self, line: int, cells: list[str]) -> np.ndarray:
        try:
            return np.array([cell.replace(",", ".") for cell in cells], dtype=np.float64)
        except ValueError:
            wrong = next(cell for cell in cells if not is_numeric_cell(cell))
            raise UserError(f"{self._path}, line {line}: {wrong[:_CHARACTERS_QUOTED]!r} is not a number.") from None


def _first_records(lines: Sequence[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that these lines hold under one delimiter, up to the first that does not parse."""
    records, line = [], 1
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        for record in reader:
            cells = _stripped(record)
            if any(cells) and not lines[line - 1].startswith("# "):
                records.append((line, cells))
            line = reader.line_num + 1
    return records


def _stripped(cells: Sequence[str]) -> list[str]:
    return [cell.strip().strip("\0") for cell in cells]  # Fixed-width exports pad with NUL.


def _column_names(above: list[str], samples: Sequence[Sequence[str]]) -> list[str] | None:
    """The row above the numbers, if it names their columns and so is no title. Only an index may lack a name."""
    if not samples:
        return None
    has_fractions = any(is_numeric_cell(cell) and not cell.isdecimal() for cell in samples[0])
    # R writes no cell at all above its row names.
    names = ["", *above] if len(above) == len(samples) - 1 > 1 else above
    if len(names) != len(samples) or (has_fractions and not names[0]):
        return None
    return names if all(name or not any(cells) for name, cells in zip(names[1:], samples[1:], strict=True)) else None


def _is_numbered_header(cells: Sequence[str]) -> bool:
    """pandas numbers the columns of a matrix from 0, and R from 1 beside an empty corner."""
    numbers = [cell for cell in cells if is_numeric_cell(cell)]
    first = int(not cells[0] and numbers[:1] == ["1"])
    return len(cells) > 2 and len(numbers) > 1 and numbers == [str(first + count) for count in range(len(numbers))]
