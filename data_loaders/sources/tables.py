"""Delimited text as people and spreadsheets save it."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address
from data_loaders.sources.limits import MAX_LINE_CELLS, MAX_LINE_CHARACTERS

DELIMITERS = ",;\t|"
# Titles and remarks above a header take a few lines. Looking further would only slow the refusal of other files.
HEADER_WITHIN_LINES = 30
# Enough of a line for the user to recognise it.
_CHARACTERS_QUOTED = 80


@dataclass(frozen=True)
class Table:
    """A table's cells, by column."""

    path: Path
    """Its file."""
    columns: dict[str, list[str]]
    """Cells without surrounding space, under their header as `column_name` spells it."""
    lines: list[int]
    """The line on which each row starts, counted from 1 as an editor does."""
    headers: dict[str, str]
    """Each column's header as it was written."""

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> list[str]:
        if column_name(name) not in self.columns:
            raise UserError(f"{self.path} has no column {name!r}. Its columns: {', '.join(self.columns)}.")
        return self.columns[column_name(name)]

    def where(self, row: int) -> str:
        """Locate a row for a message.

        Args:
            row: Its position, from 0.

        Returns:
            The file and the line.
        """
        return f"{self.path}, line {self.lines[row]}"


def read_table(path: Address, required: Sequence[str], synonyms: Mapping[str, Sequence[str]] | None = None) -> Table:
    """Read a table. The header decides the delimiter. Titles above it, repeats of it and blank rows are skipped.

    Args:
        path: A UTF-8 text file.
        required: The columns that the header must name, in any case and order.
        synonyms: Per column, other headers under which it may stand, best first.

    Returns:
        All of its columns.
    """
    table = find_table(path, [required], synonyms)
    if table is None:
        with open_lines(Path(path).expanduser()) as lines:
            first = next((line.strip() for line in lines if line.strip()), "")
        found = f"It starts with {first[:_CHARACTERS_QUOTED]!r}." if first else "It is empty."
        raise UserError(f"{path} needs a header row with the columns: {', '.join(required)}. {found}")
    return table


def find_table(
    path: Address, headers: Collection[Sequence[str]], synonyms: Mapping[str, Sequence[str]] | None = None
) -> Table | None:
    """Read a file as `read_table` does, if it is a table.

    Args:
        path: A UTF-8 text file.
        headers: Alternative sets of columns. The first row that names all of one set is the header.
        synonyms: Per column, other headers under which it may stand, best first.

    Returns:
        The table, or None if no row is such a header.
    """
    path = Path(path).expanduser()
    with open_lines(path) as file:
        head = list(itertools.islice(file, HEADER_WITHIN_LINES))
        for number, line in enumerate(head, start=1):
            # The delimiter that gives the most cells is tried first, because a header of one word fits them all.
            for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
                names = _header_names(line, delimiter, synonyms or {})
                if any(set(map(column_name, header)) <= set(names) for header in headers):
                    records = read_records(path, itertools.chain(head[number - 1 :], file), delimiter, number)
                    return _collect(path, names, records)
    return None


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
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    """Open a user's text file. Every reader of text goes through here, so that all refuse an oversized line.

    Args:
        path: A UTF-8 text file.

    Returns:
        Its lines, with their line ends.
    """
    if not path.is_file():
        raise UserError(f"There is no file at {path}.")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield _bounded_lines(path, file)
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").') from None


def _bounded_lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), start=1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(f"{path}, line {number} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        if len(line) > MAX_LINE_CELLS and _most_cells(line) > MAX_LINE_CELLS:
            raise UserError(f"{path}, line {number} has more cells than the limit of {MAX_LINE_CELLS:,}.")
        yield line


def _most_cells(line: str) -> int:
    """How many cells the line has under whichever delimiter gives the most. Spaces separate them in some files."""
    return max(1 + max(map(line.count, DELIMITERS)), len(line.split(maxsplit=MAX_LINE_CELLS)))


def read_records(path: Path, lines: Iterator[str], delimiter: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """Parse lines as CSV.

    Args:
        path: Names the file in messages.
        lines: The lines, with their line ends.
        delimiter: What separates cells.
        first_line: The number of the first of them.

    Returns:
        The cells of each row that is not blank, with the line on which it starts.
    """
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for record in reader:
            cells = [cell.strip("\0").strip() for cell in record]  # Fixed-width exports pad with NUL.
            if any(cells):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise UserError(
                f"{path}, line {line}: a cell is longer than the limit of {csv.field_size_limit():,} characters, "
                "or a quotation mark is never closed."
            ) from None
        raise UserError(f"{path}, line {line}: a quotation mark is misplaced or never closed ({error}).") from None


def _header_names(line: str, delimiter: str, synonyms: Mapping[str, Sequence[str]]) -> list[str]:
    names: list[str] = []
    with suppress(csv.Error):
        names = [column_name(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    for name, others in synonyms.items():
        present = next((other for other in (name, *others) if other in names), None)
        names = [name if other == present else other for other in names]
    return names


def _collect(path: Path, names: list[str], records: Iterator[tuple[int, list[str]]]) -> Table:
    header_line, header = next(records)
    positions = {name: position for position, name in enumerate(names) if name}
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"{path}, line {header_line}: two columns are named {repeated[0]!r}.")
    width = max(positions.values()) + 1
    table = Table(path, {name: [] for name in positions}, [], {name: header[positions[name]] for name in positions})
    for line, cells in records:
        if cells == header:
            continue
        if len(cells) < width or any(cells[len(names) :]):
            hint = " Put quotation marks around a cell that holds the delimiter." if len(cells) > width else ""
            raise UserError(f"{path}, line {line} has {len(cells)} cells, and the header has {width}.{hint}")
        table.lines.append(line)
        for name, position in positions.items():
            table.columns[name].append(cells[position])
    if not table.lines:
        raise UserError(f"{path} has a header and no rows.")
    return table
