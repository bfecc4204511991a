"""What the routes take and give. The OpenAPI description is made from these."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from csan_dist.serving.limits import Limits
from data_loaders.datasets.items import Modality


class _Documented(BaseModel):
    # A misspelt parameter must not be dropped in silence: `wehre=` would give unfiltered results.
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class SampleParameters(_Documented):
    """Which items to take."""

    k: int = Field(10, ge=1)
    """The number of results for each query."""
    where: list[str] = []
    """A filter, as COLUMN=VALUE. An item must have one of the given values in each column that is named."""


class RankingParameters(SampleParameters):
    """How to rank the items for a query."""

    among: Modality | None = None
    """The modality of the results. By default it is the other one than the query's."""
    exact: bool = False
    """Whether to ignore the approximate index, if there is one."""


class SearchParameters(RankingParameters):
    """A search by texts or by ids."""

    text: list[str] = []
    """A sentence to search with. Repeat it for several queries."""
    id: list[str] = []
    """The id of an indexed item to search with, in place of `text`. Repeat it for several queries."""
    modality: Modality | None = Field(None, alias="from")
    """Whether `id` stands for the item's image or for its text."""


class Item(BaseModel, frozen=True, use_attribute_docstrings=True):
    """An indexed item."""

    id: str
    """The item's id."""
    label: str | list[str] | None = None
    """Its class or classes, if known."""
    caption: str | None = None
    """Its captions, one on each line, if known."""
    columns: dict[str, Any] = {}
    """The user's own columns."""


class Sample(_Documented):
    """Some of the items that pass the filters."""

    items: list[Item]
    """The items, from all over the index."""
    matching: int
    """How many pass the filters in all."""


class FilterValue(_Documented):
    """A value that a column can be filtered by."""

    value: str
    """The value, as `where` takes it."""
    count: int
    """The number of items that have it."""


class Info(_Documented):
    """What the index holds, and what it can be asked."""

    version: int
    """The index's version, which each update raises."""
    items: int
    """The number of items."""
    model_fingerprint: str
    """Identifies the weights of the model that built it."""
    modalities: list[Modality]
    """The modalities that results can have."""
    encoders: list[Modality]
    """The modalities that a raw query can have. A search by id needs no encoder."""
    has_pictures: bool
    """Whether items have thumbnails."""
    filters: dict[str, list[FilterValue]]
    """The columns worth offering as filters. `where` takes the others too."""
    limits: Limits
    """The limits on requests."""


class Health(_Documented):
    """How the service is."""

    status: Literal["ok", "stale"]
    """`stale` if the stored index cannot be read, so that answers come from the last version that could."""
    version: int
    """The version of the index that answers."""


class Refusal(_Documented):
    """Why a request was not answered."""

    detail: str
    """The cause."""
