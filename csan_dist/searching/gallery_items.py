"""The items of an index, before they are embedded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from csan_dist.encoders import Encoder
from csan_dist.models.saved import RetrievalModel
from csan_dist.searching.fingerprints import Fingerprints, Key, keys_of_rows
from csan_dist.searching.results import Hit
from csan_dist.searching.version import Version
from data_loaders.datasets.columns import free_name
from data_loaders.datasets.items import Modality
from data_loaders.datasets.labels import NO_CLASS, Labels


@dataclass(frozen=True)
class Part:
    """Consecutive items of one modality."""

    keys: Sequence[Key]
    """Each item's key."""
    features: Callable[[list[int]], Iterator[np.ndarray]]
    """Gives the features of the items at some ascending positions, a few rows at a time. Raw items are encoded now."""

    @classmethod
    def of_features(cls, features: np.ndarray) -> Part:
        """The part that has these features."""
        return cls(keys_of_rows(features), lambda positions: iter([features[positions]]))


@dataclass(frozen=True)
class Gallery:
    """What every kind of gallery is read into."""

    items: pa.Table
    """`id`; where known `label`, `split`, `caption` and `path`; and the user's own columns."""
    parts: dict[Modality, Callable[[], Iterator[Part]]]
    """For each modality, the items that have it."""
    item_rows: dict[Modality, np.ndarray] = field(default_factory=dict)
    """For a modality that some items lack, the ascending rows in `items` of those that have it."""
    stamps: list[bytes | None] | None = None
    """The stamp of each item's image, if the items are raw images."""
    left_out: dict[str, str] = field(default_factory=dict)
    """For each row or file of the source that is not among the items, why not."""
    stale: dict[str, str] = field(default_factory=dict)
    """For each item whose image cannot be read now, and which keeps the vector that it has, the cause."""
    unread: Sequence[str] = ()
    """Each folder, file or line of the source that could not be read, and so may hide any number of items."""
    not_indexed: Mapping[Modality, Callable[[], np.ndarray]] = field(default_factory=dict)
    """For a modality whose features the source has but the user left out, gives a sample of them."""

    def rows_with(self, modality: Modality) -> np.ndarray:
        """The rows in `items` of those that have a modality."""
        return self.item_rows.get(modality, np.arange(len(self.items) if modality in self.parts else 0))


@dataclass(frozen=True)
class Indexer:
    """What reads and embeds a gallery: a model, and what an earlier version of the index has encoded already."""

    model: RetrievalModel
    """The model."""
    load_encoder: Callable[[Modality, int], Encoder]
    """Loads one of its encoders, for a job of so many entries."""
    old: Version | None = None
    """The version that is being updated, if any."""
    keeps_stale: bool = False
    """Whether an indexed image that cannot be read now keeps its vector. Otherwise it is left out."""
    _encoders: dict[Modality, Encoder] = field(default_factory=dict, init=False)

    def encoder(self, modality: Modality, job_size: int) -> Encoder:
        """One of the model's encoders. The first call loads it, and its `job_size` decides the precision."""
        if modality not in self._encoders:
            self._encoders[modality] = self.load_encoder(modality, job_size)
        return self._encoders[modality]

    def precisions(self, modality: Modality) -> list[str]:
        """Each precision in which an encoder has run for this index, in this version or an earlier one."""
        earlier = self.old.card.precisions.get(modality, []) if self.old else []
        return sorted({*earlier, *([self._encoders[modality].precision] if modality in self._encoders else [])})

    @cached_property
    def known(self) -> Fingerprints:
        """The keys and stamps of the earlier version."""
        return Fingerprints.of(self.old) if self.old else Fingerprints()


def label_column(labels: Labels) -> pa.Array:
    """Each item's class, or the list of its classes if any item has several."""
    if labels.is_multi:
        return pa.array(labels.names(), pa.list_(pa.string()))
    codes = labels.codes[:, 0]
    return pa.array(labels.classes, pa.string()).take(pa.array(codes, mask=codes == NO_CLASS))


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
