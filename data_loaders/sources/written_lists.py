"""Lists that were written as text, as a data frame's export writes `[0.5, 0.25]` or `['cat', 'dog']`."""

import ast
import re
from collections.abc import Sequence

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Where

# NumPy 2 writes the members of a list as `np.float32(0.5)` or `np.str_('cat')`.
_NUMPY_SCALAR = re.compile(r"""np\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)""")
_LIST = re.compile(r"(?:array\(|tensor\()?\[(.*)\](?:(?:,\s*\w+=.*)?\))?|\((['\"\d-].*,.*)\)|\{(.*)\}", re.DOTALL)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# Enough of a cell for the user to recognise it.
_CHARACTERS_QUOTED = 40


def list_members(cell: object) -> list[str] | None:
    """Take apart a list as Python, JSON, NumPy, PyTorch or PostgreSQL prints it.

    Args:
        cell: Any cell of a table.

    Returns:
        Its members, or None if it is no such list.
    """
    if not isinstance(cell, str) or not (found := _LIST.fullmatch(cell.strip())):
        return None
    inner = _NUMPY_SCALAR.sub(r"\1", found[found.lastindex or 0]).strip()
    if inner.startswith("[") and inner.count("[") == 1:
        inner = inner.strip("[]")  # An encoder's batch of one.
    if (quoted := _QUOTED.findall(inner)) and not _QUOTED.sub("", inner).replace(",", "").strip():
        try:
            return [ast.literal_eval(member) for member in quoted]
        except (SyntaxError, ValueError):
            return None
    if "," in inner:
        return [member.strip().strip('"') for member in inner.removesuffix(",").split(",")]
    return inner.split() if not inner or re.fullmatch(_NUMBER, inner.split()[0]) else [inner]


def is_written_vector(cell: object) -> bool:
    """Test a cell.

    Args:
        cell: Any cell of a table.

    Returns:
        Whether it is a list that starts with a number.
    """
    members = list_members(cell)
    return bool(members and re.fullmatch(_NUMBER, members[0]))


def parse_vectors(cells: Sequence[object], width: int, where: Where, first_row: int = 0) -> np.ndarray:
    """Read feature vectors that were written as text.

    Args:
        cells: A list in each.
        width: How many numbers each must have.
        where: Locates a cell, for messages.
        first_row: The row of the first of these cells.

    Returns:
        A vector a row.
    """
    vectors = np.empty((len(cells), width))
    for row, cell in enumerate(cells, start=first_row):
        members = list_members(cell)
        if members and "..." in members:
            raise UserError(
                f"{where(row)}: the vector was shortened with '...' when it was written, so its numbers are lost. "
                "Export it again as Parquet, or after calling .tolist() on each vector."
            )
        if members is not None and len(members) != width:
            raise UserError(f"{where(row)} has {len(members)} values, and the first row has {width}.")
        try:
            vectors[row - first_row] = np.array(members or [""], dtype=np.float64)
        except ValueError:
            raise UserError(f"{where(row)}: {str(cell)[:_CHARACTERS_QUOTED]!r} is not a list of numbers.") from None
    return vectors
