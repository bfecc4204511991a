"""What a search is asked, and what it returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from csan_dist.searching.filters import Where
from data_loaders.datasets.columns import free_name
from data_loaders.datasets.items import Modality

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Query:
    """One of the queries of `Index.search_each`. It has either `features` or an `id`."""

    modality: Modality
    """Whether it is an image or a text."""
    features: ArrayLike | None = None
    """One row of features, such as `Index.encode` gives."""
    id: str | None = None
    """The id of an indexed item to ask with."""
    k: int = 10
    """The most results."""
    where: Where | None = None
    """For each column to filter by, a value or a list of values."""
    among: Modality | None = None
    """The modality of the results. By default the other one."""
    exact: bool = False
    """Whether to ignore the approximate index, if there is one."""


class Hit(BaseModel, frozen=True):
    """One item that a query found."""

    query: int
    """The query's position among those that were given, from 0."""
    id: str
    """The item's id."""
    score: float
    """The inner product of the query's vector and the item's. Higher is better."""
    label: str | list[str] | None = None
    """The item's class or classes, if known."""
    caption: str | None = None
    """The item's captions, one on each line, if known."""
    path: str | None = None
    """The item's image file, if known."""
    columns: dict[str, Any] = Field(default_factory=dict)
    """The item's other columns, as JSON's values. Dates are ISO 8601 texts, and a missing value is None."""

    @property
    def label_text(self) -> str:
        """The item's classes as one text, which is empty if it has none."""
        return ", ".join(self.label) if isinstance(self.label, list) else self.label or ""


class Results(BaseModel, frozen=True):
    """What a search found."""

    modality: Modality
    """The modality of the results."""
    results: list[Hit]
    """The first query's hits, best first, then the second query's, and so on. A filter may leave none."""

    def to_frame(self) -> pd.DataFrame:
        """Turns the results into a data frame.

        Returns:
            A row for each hit, with its fields, its `rank` within its query, from 1, and the item's other columns.
        """
        import pandas as pd

        fields = [name for name in Hit.model_fields if name != "columns"]
        frame = pd.DataFrame({name: [getattr(hit, name) for hit in self.results] for name in fields})
        frame.insert(1, "rank", frame.groupby("query").cumcount() + 1)
        for name in self.results[0].columns if self.results else ():
            frame[free_name(name, frame.columns)] = [hit.columns.get(name) for hit in self.results]
        return frame
