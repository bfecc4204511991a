"""The type of a table's column, which the table itself does not state."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_loaders.sources.arrays import Array
from data_loaders.sources.names import MISSING_VALUES

# A leading zero marks a code, such as a postcode. So do more digits than an int64 or a float64 is sure to hold.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e[-+][0-9]{1,2})?", re.IGNORECASE)
_BOOLEAN = re.compile(r"true|false", re.IGNORECASE)
_TYPES: list[tuple[re.Pattern[str], Callable[[str], object]]] = [
    (_INTEGER, int),
    (_DECIMAL, float),
    (_BOOLEAN, lambda cell: cell.lower() == "true"),
]


class TextColumn(Array):
    """One column of a text file, as strings.

    Args:
        path: The file.
        key: The column's name.
        cells: Its cells.
        lines: The line of each.
    """

    def __init__(self, path: Path, key: str, cells: Sequence[str], lines: Sequence[int]) -> None:
        super().__init__(path, key, np.array(cells, dtype=object), lines)

    def scalars(self) -> pa.Array | None:
        return typed_column(self.data.tolist())


def typed_column(cells: Sequence[str]) -> pa.Array:
    """Give a column the type that all of its filled cells plainly have.

    Args:
        cells: The column as it was written.

    Returns:
        Integers, floats or booleans, and otherwise the strings as they are. An empty cell is null, and so is a
        word such as "NA" in any column but one of strings, where it may be a name.
    """
    filled = {cell for cell in set(cells) if cell.lower() not in MISSING_VALUES}
    for pattern, convert in _TYPES:
        if filled and all(map(pattern.fullmatch, filled)):
            return pa.array([convert(cell) if cell in filled else None for cell in cells])
    return pa.array([cell or None for cell in cells], pa.string())
