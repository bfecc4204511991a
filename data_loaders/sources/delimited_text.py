"""Text files as lines of a bounded length, and as tables."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.sources.limits import MAX_LINE_CELLS, MAX_LINE_CHARACTERS
from data_loaders.sources.quoting import Record, split_records
from data_loaders.sources.table_cells import (
    HEADER_WITHIN_LINES,
    Reading,
    Table,
    column_name,
    refuse_repeated,
    unnamed_columns_note,
)

DELIMITERS = ",;\t|"
# Reads of this size take few requests to an object store.
_BUFFER_BYTES = 1 << 20
# Fixed-width exports pad with NUL.
_NUL = "\0"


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


def text_table(file: Location, reading: Reading) -> Table | None:
    """The file's table, or None if none of its first lines is a header by `reading`."""
    with open_lines(file) as lines:
        head = list(itertools.islice(lines, HEADER_WITHIN_LINES))
        for number, line in enumerate(head, start=1):
            # The delimiter that gives the most cells is tried first, because a header of one word fits them all.
            for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
                header: list[str] = []
                with suppress(csv.Error):
                    header = _stripped(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
                if reading.is_header(list(map(column_name, header))):
                    refuse_repeated(f"{file}, line {number}", list(map(column_name, header)))
                    rest = itertools.chain(head[number - 1 :], lines)
                    records = split_records(file, rest, delimiter, number, reading.quoting)
                    return _collect(file, header, itertools.islice(records, 1, None), delimiter, reading)
    return None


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


def _stripped(cells: Sequence[str]) -> list[str]:
    return [cell.strip().strip(_NUL).strip() if _NUL in cell else cell.strip() for cell in cells]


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
    notes = unnamed_columns_note(file, sum(not title and any(c) for title, c in zip(header, columns, strict=False)))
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
