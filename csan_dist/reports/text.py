"""Columns for a terminal."""

import re
from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Lines up cells in columns. Control characters become spaces, so that users' text cannot steer the terminal.

    Args:
        rows: Rows of equally many cells.

    Returns:
        A line for each row.
    """
    lines = [[re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
