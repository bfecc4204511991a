"""Tables as people and programs save them: delimited text, Excel, Parquet, JSON, JSON Lines and data frames."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.sources import table_files
from data_loaders.sources.delimited_text import open_lines, text_table
from data_loaders.sources.table_cells import (
    HEADER_WITHIN_LINES,
    AsText,
    Reading,
    Table,
    column_name,
    typed_table,
    unnamed_columns_note,
)

if TYPE_CHECKING:
    import pandas as pd

DATA_FRAME = "the data frame"
"""What messages call a table that has no file."""
# Enough of a line for the user to recognise it.
_CHARACTERS_QUOTED = 80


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
    columns = AsText(typed) if typed else {renamed[name]: cells for name, cells in table.columns.items()}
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
        return text_table(file, reading)
    return table if reading.is_header(list(table.headers)) else None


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


def _starts_with(line: str) -> str:
    return f"It starts with {line[:_CHARACTERS_QUOTED]!r}." if line else "It is empty."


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
    notes = unnamed_columns_note(file, sum(not title and cells.null_count < len(cells) for title, cells in columns))
    if others := [other for other in sheets if other != name and sheets[other]]:
        notes.append(f"The sheet {name!r} of {file.name} was read. These were not: {', '.join(others)}.")
    return replace(typed_table(str(file), columns), lines=list(rows), notes=notes, is_typed_by_hand=True)
