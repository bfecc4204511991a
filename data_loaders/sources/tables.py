"""Tables as people and programs save them: delimited text, Excel, Parquet, JSON, JSON Lines and data frames."""

from __future__ import annotations

import csv
import io
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.sources import table_files
from data_loaders.sources.limits import MAX_LINE_CELLS, MAX_LINE_CHARACTERS
from data_loaders.sources.quoting import Quoting, Record, split_records

if TYPE_CHECKING:
    import pandas as pd

DELIMITERS = ",;\t|"
# Titles and remarks above a header take a few lines. Looking further would only slow the refusal of other files.
HEADER_WITHIN_LINES = 30
DATA_FRAME = "the data frame"
"""What messages call a table that has no file."""
# Enough of a line for the user to recognise it.
_CHARACTERS_QUOTED = 80
# Reads of this size take few requests to an object store.
_BUFFER_BYTES = 1 << 20
# Fixed-width exports pad with NUL.
_NUL = "\0"


@dataclass(frozen=True)
class Table:
    """A table's cells, by column."""

    source: str
    """Its file, or what else it is, for messages."""
    columns: Mapping[str, list[str]]
    """Cells as text without surrounding space, under their header as `column_name` spells it."""
    lines: Sequence[int]
    """The number of each row: in a text file or a sheet the one that an editor shows, and otherwise from 0."""
    headers: dict[str, str]
    """Each column's header as it was written."""
    typed: Mapping[str, pa.Array] = field(default_factory=dict)
    """The same columns in their own types, if the table's form has types."""
    unit: str = "line"
    """What `lines` counts."""
    is_typed_by_hand: bool = False
    """Whether it is a sheet, where a column of numbers may hold some as text, or a word such as "n/a"."""
    notes: list[str] = field(default_factory=list)
    """What was decided on the user's behalf, and what was not read."""
    bad_lines: dict[int, str] = field(default_factory=dict)
    """Why each line that is no row was left out. See `Reading.keeps_going`."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> list[str]:
        if column_name(name) not in self.columns:
            raise UserError(f"{self.source} has no column {name!r}. Its columns: {', '.join(self.columns)}.")
        return self.columns[column_name(name)]

    @property
    def path(self) -> Path:
        """Its file."""
        return Path(self.source)

    def where(self, row: int) -> str:
        """Locate a row for a message.

        Args:
            row: Its position, from 0.

        Returns:
            The file and the line.
        """
        return f"{self.source}, {self.unit} {self.lines[row]}"


@dataclass(frozen=True)
class Reading:
    """How to read a table."""

    is_header: Callable[[Sequence[str]], bool]
    """Tells the header from titles above it, given a row's cells as `column_name` spells them."""
    is_free_text: Callable[[str], bool] = lambda name: False
    """Whether a column of that name takes the rest of the line if it comes last, delimiters and all."""
    quoting: Quoting = "auto"
    """How to read quotation marks."""
    sheet: str | None = None
    """The sheet of a workbook. By default it is the only one that has such a header."""
    keeps_going: bool = False
    """Whether a line with too many or too few cells is listed in `Table.bad_lines`, instead of being refused."""


def read_table(
    path: Address | pd.DataFrame, required: Sequence[str], synonyms: Mapping[str, Sequence[str]] | None = None
) -> Table:
    """Read a table. The header decides the delimiter. Titles above it, repeats of it and blank rows are skipped.

    Args:
        path: A data frame, or a file or URI. Its ending tells Excel, Parquet, JSON and JSON Lines from UTF-8 text.
        required: The columns that the header must name, in any case and order.
        synonyms: Per column, other headers under which it may stand, best first.

    Returns:
        All of its columns.
    """
    table = find_table(path, [required], synonyms)
    if table is None:
        name = file_at(path) if isinstance(path, str | os.PathLike) else DATA_FRAME
        raise UserError(f"{name} needs a header row with the columns: {', '.join(required)}. {describe_start(path)}")
    return table


def find_table(
    path: Address | pd.DataFrame,
    headers: Collection[Sequence[str]],
    synonyms: Mapping[str, Sequence[str]] | None = None,
) -> Table | None:
    """Read a file as `read_table` does, if it is a table.

    Args:
        path: As for `read_table`.
        headers: Alternative sets of columns. The first row that names all of one set is the header.
        synonyms: Per column, other headers under which it may stand, best first.

    Returns:
        The table, or None if no row is such a header.
    """

    def usual(names: Sequence[str]) -> list[str]:
        for name, others in (synonyms or {}).items():
            present = next((other for other in (name, *others) if other in names), None)
            names = [name if other == present else other for other in names]
        return list(names)

    wanted = [set(map(column_name, header)) for header in headers]
    table = open_table(path, Reading(lambda names: any(header <= set(usual(names)) for header in wanted)))
    if table is None:
        return None
    renamed = dict(zip(table.headers, usual(list(table.headers)), strict=True))
    typed = {renamed[name]: column for name, column in table.typed.items()}
    columns = _AsText(typed) if typed else {renamed[name]: cells for name, cells in table.columns.items()}
    return replace(table, columns=columns, typed=typed, headers={renamed[n]: h for n, h in table.headers.items()})


def open_table(source: Address | Location | pd.DataFrame, reading: Reading) -> Table | None:
    """Read a table in any form.

    Args:
        source: A data frame, or a file whose ending says which form it has.
        reading: How to read it.

    Returns:
        The table, or None if it has no such header.
    """
    if not isinstance(source, str | os.PathLike | Location):
        values = table_files.frame_values(source)
        table = typed_table(DATA_FRAME, [(name, table_files.typed_values(DATA_FRAME, cells)) for name, cells in values])
    elif (name := (file := file_at(source)).name.lower()).endswith(table_files.EXCEL_SUFFIXES):
        return _sheet_table(file, reading)
    elif name.endswith(table_files.PARQUET_SUFFIXES):
        table = typed_table(str(file), table_files.parquet_columns(file))
    elif name.endswith(table_files.JSON_SUFFIXES):
        table = typed_table(str(file), table_files.json_columns(file, table_files.load_json(file)))
    elif name.endswith(table_files.JSON_LINES_SUFFIXES):
        with open_lines(file) as lines:
            records, numbers = table_files.json_lines(file, lines)
        table = replace(typed_table(str(file), table_files.json_columns(file, records)), lines=numbers, unit="line")
    else:
        return _text_table(file, reading)
    return table if reading.is_header(list(table.headers)) else None


def typed_table(source: str, columns: Sequence[tuple[str, pa.Array]]) -> Table:
    """Make a table of columns that have types.

    Args:
        source: What the table is, for messages.
        columns: Each column with its header.

    Returns:
        The table, with its rows numbered from 0.
    """
    if not columns or not len(columns[0][1]):
        raise UserError(f"{source} has no rows.")
    names = [column_name(header) for header, _ in columns]
    _refuse_repeated(source, names)
    typed = {name: column for name, (_, column) in zip(names, columns, strict=True) if name}
    headers = {name: header.strip() for name, (header, _) in zip(names, columns, strict=True) if name}
    return Table(source, _AsText(typed), range(len(columns[0][1])), headers, typed, "row")


def describe_start(source: Address | Location | pd.DataFrame) -> str:
    """Say what stands where a header was looked for.

    Args:
        source: As for `open_table`.

    Returns:
        A sentence for a message.
    """
    if isinstance(source, str | os.PathLike | Location):
        file = file_at(source)
        if file.name.lower().endswith(table_files.EXCEL_SUFFIXES):
            rows = (row for rows in table_files.excel_sheets(file).values() for row in rows if any(row))
            return _starts_with(", ".join(map(table_files.cell_text, next(rows, []))))
        if not file.name.lower().endswith(table_files.TYPED_SUFFIXES):
            with open_lines(file) as lines:
                return _starts_with(next((line.strip() for line in lines if line.strip()), ""))
    table = open_table(source, Reading(lambda names: True))
    return f"Its columns: {', '.join(table.headers.values()) if table else ''}."


def file_at(source: Address | Location) -> Location:
    """Locate a user's file. A link is not followed, because its target may have no ending to tell its form by.

    Args:
        source: A path or a URI.

    Returns:
        Its location.
    """
    file = Location.of(source)
    if isinstance(source, Location) or "://" in os.fspath(source):
        return file
    return replace(file, path=str(Path(source).expanduser().absolute()))


def column_name(header: str) -> str:
    """Spell a header in the one way under which it is looked up.

    Args:
        header: The header as it was written.

    Returns:
        It in lower case, with an underscore between words.
    """
    return re.sub(r"[\s_-]+", "_", header.strip().lower())


def split_key(argument: Address) -> tuple[Path, str | None]:
    """Take `FILE[:KEY]` apart. A file whose own name holds a colon is taken whole.

    Args:
        argument: What the user typed.

    Returns:
        The file, and the key if there is one.
    """
    whole = Path(argument).expanduser()
    file, _, key = str(whole).rpartition(":")
    return (whole, None) if whole.exists() or not file else (Path(file), key or None)


@contextmanager
def open_lines(path: Path | Location) -> Iterator[Iterator[str]]:
    """Open a user's text file. Every reader of text goes through here, so that all refuse an oversized line.

    Args:
        path: A UTF-8 text file.

    Returns:
        Its lines, with their line ends.
    """
    if not path.is_file():
        raise UserError(f"There is no file at {path}.")
    content = path.open("rb") if isinstance(path, Path) else io.BufferedReader(path.open(), _BUFFER_BYTES)
    try:
        with io.TextIOWrapper(content, encoding="utf-8-sig", newline="") as file:
            yield _bounded_lines(path, file)
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").') from None


def read_records(path: Path, lines: Iterator[str], delimiter: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """Parse lines as CSV. A stray quotation mark is a plain character.

    Args:
        path: Names the file in messages.
        lines: The lines, with their line ends.
        delimiter: What separates cells.
        first_line: The number of the first of them.

    Returns:
        The cells of each row that is not blank, with the line on which it starts.
    """
    for record in split_records(path, lines, delimiter, first_line):
        if any(cells := _stripped(record.cells)):
            yield record.line, cells


class _AsText(Mapping[str, list[str]]):
    """Typed columns as text. Each is written out only if it is asked for, since some hold long vectors."""

    def __init__(self, typed: Mapping[str, pa.Array]) -> None:
        self._typed = typed
        self._written: dict[str, list[str]] = {}

    def __getitem__(self, name: str) -> list[str]:
        if name not in self._written:
            self._written[name] = list(map(table_files.cell_text, self._typed[name].to_pylist()))
        return self._written[name]

    def __contains__(self, name: object) -> bool:
        return name in self._typed

    def __iter__(self) -> Iterator[str]:
        return iter(self._typed)

    def __len__(self) -> int:
        return len(self._typed)


def _bounded_lines(path: object, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), start=1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(f"{path}, line {number} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        if len(line) > MAX_LINE_CELLS and _most_cells(line) > MAX_LINE_CELLS:
            raise UserError(f"{path}, line {number} has more cells than the limit of {MAX_LINE_CELLS:,}.")
        yield line


def _most_cells(line: str) -> int:
    """How many cells the line has under whichever delimiter gives the most. Spaces separate them in some files."""
    return max(1 + max(map(line.count, DELIMITERS)), len(line.split(maxsplit=MAX_LINE_CELLS)))


def _starts_with(line: str) -> str:
    return f"It starts with {line[:_CHARACTERS_QUOTED]!r}." if line else "It is empty."


def _stripped(cells: Sequence[str]) -> list[str]:
    return [cell.strip().strip(_NUL).strip() if _NUL in cell else cell.strip() for cell in cells]


def _refuse_repeated(where: str, names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"{where}: two columns are named {repeated[0]!r}.")


def _sheet_table(file: Location, reading: Reading) -> Table | None:
    sheets = table_files.excel_sheets(file)
    if reading.sheet is not None and reading.sheet not in sheets:
        raise UserError(f"{file} has no sheet {reading.sheet!r}. Its sheets: {', '.join(sheets)}.")
    header_rows: dict[str, int] = {}
    for name in sheets if reading.sheet is None else [reading.sheet]:
        for number, row in enumerate(sheets[name][:HEADER_WITHIN_LINES]):
            if reading.is_header([column_name(table_files.cell_text(cell)) for cell in row]):
                header_rows.setdefault(name, number)
    if not header_rows:
        return None
    if len(header_rows) > 1:
        raise UserError(
            f"Several sheets of {file} hold such a table: {', '.join(header_rows)}. Save the right one by itself. "
            f"`extract` and `index` also take it as {file.name}:SHEET."
        )
    ((name, start),) = header_rows.items()
    header = sheets[name][start]
    rows = {
        number: row
        for number, row in enumerate(sheets[name][start + 1 :], start=start + 2)
        if row != header and any(cell is not None for cell in row)
    }
    columns = [
        (table_files.cell_text(title), table_files.typed_values(file, [row[position] for row in rows.values()]))
        for position, title in enumerate(header)
    ]
    notes = _unnamed_columns_note(file, sum(not title and cells.null_count < len(cells) for title, cells in columns))
    if others := [other for other in sheets if other != name and sheets[other]]:
        notes.append(f"The sheet {name!r} of {file.name} was read. These were not: {', '.join(others)}.")
    return replace(typed_table(str(file), columns), lines=list(rows), notes=notes, is_typed_by_hand=True)


def _unnamed_columns_note(file: Location, count: int) -> list[str]:
    return [f"{count} of the columns of {file.name} have no header, and were not used."] if count else []


def _text_table(file: Location, reading: Reading) -> Table | None:
    with open_lines(file) as lines:
        head = list(itertools.islice(lines, HEADER_WITHIN_LINES))
        for number, line in enumerate(head, start=1):
            # The delimiter that gives the most cells is tried first, because a header of one word fits them all.
            for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
                header: list[str] = []
                with suppress(csv.Error):
                    header = _stripped(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
                if reading.is_header(list(map(column_name, header))):
                    _refuse_repeated(f"{file}, line {number}", list(map(column_name, header)))
                    rest = itertools.chain(head[number - 1 :], lines)
                    records = split_records(file, rest, delimiter, number, reading.quoting)
                    return _collect(file, header, itertools.islice(records, 1, None), delimiter, reading)
    return None


def _collect(file: Location, header: list[str], records: Iterator[Record], delimiter: str, reading: Reading) -> Table:
    positions = {column_name(title): position for position, title in enumerate(header) if title}
    width = max(positions.values()) + 1
    takes_the_rest = width == len(header) and reading.is_free_text(column_name(header[-1]))
    columns: list[list[str]] = [[] for _ in range(width)]
    lines, long_lines, stray_lines, bad_lines = [], [], [], {}
    for line, written, text, has_stray_mark in records:
        cells = _stripped(written)
        if cells == header or not any(cells):
            continue
        if len(cells) != width and (len(cells) < width or any(cells[len(header) :])):
            bare = _stripped(text.split(delimiter, width - 1))
            if len(cells) > width and takes_the_rest and text and bare[:-1] == cells[: width - 1]:
                cells = bare
                long_lines.append(line)
            else:
                hint = " Put quotation marks around a cell that holds the delimiter." if len(cells) > width else ""
                bad_lines[line] = f"has {len(cells)} cells, and the header has {width}.{hint}"
                if not reading.keeps_going:
                    raise UserError(f"{file}, line {line} {bad_lines[line]}")
                continue
        lines.append(line)
        if has_stray_mark:
            stray_lines.append(line)
        for column, cell in zip(columns, cells, strict=False):
            column.append(cell)
    if not lines:
        causes = (f"{file}, line {line} {cause}" for line, cause in bad_lines.items())
        raise UserError(next(causes, f"{file} has a header and no rows."))
    notes = _unnamed_columns_note(file, sum(not title and any(c) for title, c in zip(header, columns, strict=False)))
    if stray_lines:
        notes.append(
            f"In {len(stray_lines):,} of the lines of {file.name}, such as line {stray_lines[0]}, a quotation mark "
            "does not enclose a cell, and was read as a plain character."
        )
    if long_lines:
        notes.append(
            f"{len(long_lines):,} lines of {file.name} have more cells than its header, such as line {long_lines[0]}. "
            f"There, {header[-1]!r} is the rest of the line."
        )
    by_name = {name: columns[position] for name, position in positions.items()}
    headers = {name: header[position] for name, position in positions.items()}
    return Table(str(file), by_name, lines, headers, notes=notes, bad_lines=bad_lines)
