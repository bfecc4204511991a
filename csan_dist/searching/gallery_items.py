"""The items of an index, before they are embedded."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from csan_dist.searching.results import Hit
from data_loaders.datasets.columns import free_name
from data_loaders.datasets.items import Modality


@dataclass(frozen=True)
class Gallery:
    """What every kind of gallery is read into."""

    items: pa.Table
    """`id`; where known `label`, `split`, `caption` and `path`; and the user's own columns."""
    features: dict[Modality, Callable[[], Iterator[np.ndarray]]]
    """Each modality's rows, a part at a time."""
    item_rows: dict[Modality, np.ndarray] = field(default_factory=dict)
    """For a modality that some items lack, the ascending rows in `items` of those that have it."""
    left_out: dict[str, str] = field(default_factory=dict)
    """For each row or file of the source that is not among the items, why not."""


def with_own_columns(items: pa.Table, columns: Mapping[str, pa.Array]) -> pa.Table:
    """Adds the user's own columns to a gallery's items.

    Args:
        items: The columns that search results show.
        columns: The user's own. One that is named like a field of a result, such as `score`, gets a prefix.

    Returns:
        All columns.
    """
    for name, column in columns.items():
        items = items.append_column(free_name(name, [*Hit.model_fields, *items.column_names]), column)
    return items
