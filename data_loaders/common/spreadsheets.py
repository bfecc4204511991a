"""Writes tables that a spreadsheet can open without running any of their cells."""

import csv
import io
import re
from collections.abc import Iterable

_LIKE_A_FORMULA = re.compile(r"^(?=[=+\-@\s])(?!-\d+$)")


def delimited(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    """A table as CSV text. A cell that starts like a formula gets an apostrophe in front, which makes it plain text.

    Args:
        rows: The cells, row by row.
        delimiter: What separates the cells of a row.
    """
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(
        [_LIKE_A_FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return out.getvalue()
