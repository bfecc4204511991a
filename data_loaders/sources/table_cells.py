"""A table's cells by column, whatever form it was saved in."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.sources import table_files
from data_loaders.sources.quoting import Quoting

# Titles and remarks above a header take a few lines. Looking further would only slow the refusal of other files.
HEADER_WITHIN_LINES = 30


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
    refuse_repeated(source, names)
    typed = {name: column for name, (_, column) in zip(names, columns, strict=True) if name}
    headers = {name: header.strip() for name, (header, _) in zip(names, columns, strict=True) if name}
    return Table(source, AsText(typed), range(len(columns[0][1])), headers, typed, "row")


def column_name(header: str) -> str:
    """Spell a header in the one way under which it is looked up.

    Args:
        header: The header as it was written.

    Returns:
        It in lower case, with an underscore between words.
    """
    return re.sub(r"[\s_-]+", "_", header.strip().lower())


class AsText(Mapping[str, list[str]]):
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


def refuse_repeated(where: str, names: Sequence[str]) -> None:
    """Refuses a header that has one of these `names` twice. `where` locates it for the message."""
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"{where}: two columns are named {repeated[0]!r}.")


def unnamed_columns_note(file: Location, count: int) -> list[str]:
    """The note, if any, that `count` columns of this file were passed over."""
    return [f"{count} of the columns of {file.name} have no header, and were not used."] if count else []
