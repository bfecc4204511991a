"""The sizes past which a user's file is refused at once, before reading it takes minutes or all memory."""

from collections.abc import Sequence

from data_loaders.common.errors import UserError

# Ids and labels are held in memory, which takes over 10 GB for this many rows.
MAX_ROWS = 100_000_000
# A vector of the widest features that a dataset stores, at 25 characters a number, takes 2.5 million.
MAX_LINE_CHARACTERS = 4_000_000
# Such a vector has 100,000 cells, and no table has more columns.
MAX_LINE_CELLS = 200_000


def refuse_too_many_rows(source: object, shape: Sequence[int]) -> None:
    """Refuse an array by the size that its file declares.

    Args:
        source: Names the array in the message.
        shape: The lengths of those of its axes that may count rows.
    """
    if max(shape, default=0) > MAX_ROWS:
        raise UserError(f"{source} has {max(shape):,} rows, and the limit is {MAX_ROWS:,}. Import a part of it.")
