"""Results as data frames, for notebooks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def frame_of(records: list[dict[str, Any]], index: list[str]) -> pd.DataFrame:
    """A row for each record. The keys of a nested mapping become columns such as `losses_semantic`.

    Args:
        records: The rows.
        index: The keys that name a row.
    """
    import pandas as pd  # Not at the top: it takes half a second, and no command needs it for this.

    return pd.json_normalize(records, sep="_").set_index(index)
