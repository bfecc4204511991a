"""Lines split into cells, so that a stray quotation mark never loses or merges a row.

Programs quote cells by the rules of CSV. People and `print` do not, and a caption of theirs may start with a quotation
mark. A CSV parser then takes every line up to the next mark for a part of that caption.
"""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from data_loaders.common.errors import UserError
from data_loaders.sources.image_names import is_image_name

Quoting = Literal["auto", "csv", "none"]
"""Whether quotation marks follow the rules of CSV, are plain characters, or are judged row by row."""


class Record(NamedTuple):
    """One row of delimited text."""

    line: int
    """The line on which it starts."""
    cells: list[str]
    """Its cells, with any space around them."""
    text: str
    """Its line as it was written. It is empty if the row takes several lines."""
    has_stray_mark: bool
    """Whether its quotation marks were judged to be plain characters."""


def split_records(
    source: object, lines: Iterator[str], delimiter: str, first_line: int, quoting: Quoting = "auto"
) -> Iterator[Record]:
    """Split lines into rows and cells.

    Args:
        source: Names the file in messages.
        lines: The lines, with their line ends. The first that is not blank says how many cells a row has.
        delimiter: What separates cells.
        first_line: The number of the first line.
        quoting: How to read quotation marks.

    Yields:
        Each row, blank ones included.
    """
    read_ahead: deque[str] = deque()
    taken: list[str] = []

    def following() -> Iterator[str]:
        yield taken[0]
        while line := read_ahead.popleft() if read_ahead else next(lines, ""):
            taken.append(line)
            yield line

    number, width, longest_cell = first_line, 0, csv.field_size_limit()
    while line := read_ahead.popleft() if read_ahead else next(lines, ""):
        cells, length, has_stray_mark = None, 1, False
        if '"' in line and quoting != "none":
            taken[:] = [line]
            cells = _quoted_cells(f"{source}, line {number}", following(), taken, delimiter, width, quoting)
            if cells is None:
                read_ahead.extendleft(reversed(taken[1:]))
                cells, has_stray_mark = _without_enclosing_marks(line.split(delimiter)), True
            else:
                length = len(taken)
        cells = cells or line.split(delimiter)
        if len(line) > longest_cell and max(map(len, cells)) > longest_cell:
            raise UserError(f"{source}, line {number}: a cell is longer than the limit of {longest_cell:,} characters.")
        width = width or (len(cells) if line.strip() else 0)
        yield Record(number, cells, line if length == 1 else "", has_stray_mark)
        number += length


def _quoted_cells(
    where: str, lines: Iterator[str], taken: Sequence[str], delimiter: str, width: int, quoting: Quoting
) -> list[str] | None:
    """The next row by the rules of CSV, or None if its marks are plain characters. `taken` grows as lines are read."""
    try:
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        is_whole_row = taken[0].count(delimiter) + 1 >= width
        if quoting == "auto" and is_whole_row:
            return None
        if "field limit" in str(error):
            raise UserError(
                f"{where}: a cell is longer than the limit of {csv.field_size_limit():,} characters, "
                "or a quotation mark is never closed."
            ) from None
        raise UserError(f"{where}: a quotation mark is misplaced or never closed ({error}).") from None
    if quoting == "csv" or (len(taken) == 1 and len(cells) >= width):
        return cells
    first = taken[0].split(delimiter)
    if len(taken) == 1:
        return None if len(first) == width and delimiter == "\t" else cells
    if len(first) < width:
        return cells
    later = [row for line in taken[1:] if len(row := line.split(delimiter)) >= width]
    if any(_name_images_alike(first, row) for row in later):
        return None
    # A doubled mark, or a first cell in marks, shows that a program has quoted this row.
    is_by_program = '""' in "".join(taken) or re.match(f'"[^"]*"{re.escape(delimiter)}', "".join(taken))
    fit_exactly = all(line.count(delimiter) + 1 == width for line in taken if line.strip())
    # The lines of a caption may each hold one comma by chance, but hardly one tab, or the same several commas.
    are_rows = fit_exactly and (width > 2 or delimiter != ",") and all(row[0].strip() for row in later)
    if not is_by_program and (are_rows or any(_start_alike(first, row) for row in later)):
        raise UserError(
            f"{where}: a quotation mark opens a cell that runs over {len(taken):,} lines, which look like rows."
            "\nIf they are rows, remove the mark; if they are one cell, remove its line breaks. "
            "`extract` and `index` also take --quoting none or --quoting csv."
        )
    return cells


def _name_images_alike(first: Sequence[str], other: Sequence[str]) -> bool:
    """Whether both lines name an image in the same column. The lines of one caption do not do that."""
    pairs = [*zip(first, other, strict=False), (first[-1], other[-1])]
    return any(all(is_image_name(cell.strip().strip('"')) for cell in pair) for pair in pairs)


def _start_alike(first: Sequence[str], other: Sequence[str]) -> bool:
    """Whether both lines start with a key of one pattern, such as `A-17` and `B-203`, and not with prose."""
    if len(first) == 1 or len(other) == 1:
        return len(first) == len(other)
    patterns = {re.sub(r"[^\W_]+", "a", cells[0].strip()) for cells in (first, other)}
    is_prose = other[1].startswith(" ") and not first[1].startswith(" ")
    return (len(patterns) == 1 or first[0].startswith('"')) and not is_prose


def _without_enclosing_marks(cells: list[str]) -> list[str]:
    """A line with a stray mark may still have other cells that are quoted, or all of them."""
    cells = [cell.strip() for cell in cells]
    enclosed = [len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells]
    is_all_quoted = len(cells) > 1 and all(enclosed)
    return [
        cell[1:-1] if is_enclosed and (is_all_quoted or cell.count('"') == 2) else cell
        for cell, is_enclosed in zip(cells, enclosed, strict=True)
    ]
