"""A protocol says what good means: which rows query, which are the gallery, and what is relevant."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from data_loaders.datasets.columns import to_matrix
from data_loaders.datasets.items import MODALITIES, Modality
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset

DIRECTIONS: dict[str, tuple[Modality, Modality]] = {"i2t": ("image", "text"), "t2i": ("text", "image")}
"""The query's modality and the gallery's."""
DATABASE = "database"
"""Where a dataset has this split, test rows query it, and not each other."""


@dataclass(frozen=True)
class Rows:
    """One modality of some items of a split. Equal selections compare equal, so each is embedded once."""

    split: str
    modality: Modality
    items: tuple[int, ...]
    """Ascending positions in the split."""
    each_caption: bool = False
    """Whether each of an item's captions is a row of its own. Otherwise the item's pooled vector is its one row."""


def has_both_modalities(dataset: Dataset, split: str) -> np.ndarray:
    """For each item of the split, whether it is a pair."""
    return np.logical_and.reduce([dataset.vector_counts(split, modality) > 0 for modality in MODALITIES])


def read_rows(dataset: Dataset, rows: Rows) -> Iterator[np.ndarray]:
    """The rows' features as they are stored, a shard at a time."""
    items = np.array(rows.items, dtype=np.int64)
    if rows.each_caption:
        return dataset.vectors(rows.split, rows.modality, items)
    return (to_matrix(table[rows.modality]) for table in dataset.tables(rows.split, [rows.modality], items))


@dataclass(frozen=True)
class Side:
    """The queries or the gallery of a protocol."""

    rows: Rows
    owners: np.ndarray
    """For each row, its item's position in the split."""
    keys: np.ndarray
    """For each row, integers padded with -1. A query and a gallery row that share one are relevant to each other."""


@dataclass(frozen=True)
class Protocol:
    """One direction of retrieval."""

    queries: Side
    gallery: Side


Directions = dict[str, Protocol]
"""A protocol for each of `DIRECTIONS`. It is empty where the data cannot be scored that way."""


class Protocols:
    """The ways in which a split can be scored.

    Args:
        dataset: The dataset.
        split: The split whose items query.
        items: Ascending positions of the split's items to use; all of them by default.
    """

    def __init__(self, dataset: Dataset, split: str, items: np.ndarray | None = None) -> None:
        self._queries = self._gallery = _Items(dataset, split, items)
        if split == "test" and DATABASE in dataset.manifest.splits:
            self._gallery = _Items(dataset, DATABASE)
        self.classes = self._queries.labels.classes
        self.items = self._queries.positions
        self.unlabelled = int((~self._queries.labels.labelled[self.items]).sum())

    def can_be_scored(self) -> bool:
        """Whether there are pairs, or labels that both modalities share."""
        return bool(self.by_item() or self.by_class())

    def can_measure(self, measures: Collection[str]) -> bool:
        """Whether each of these, which are among `map` and `mean_recall`, can be taken."""
        return all(self.by_class() if measure == "map" else self.by_item() for measure in measures)

    def by_class(self, *, each_caption: bool = False) -> Directions:
        """Labelled items query the labelled items of the gallery, and those that share a class are relevant."""
        directions = {
            name: Protocol(self._queries.by_class(source, each_caption), self._gallery.by_class(target, each_caption))
            for name, (source, target) in DIRECTIONS.items()
        }
        can_be_scored = all(
            np.isin(one.queries.keys[one.queries.keys >= 0], one.gallery.keys).any() for one in directions.values()
        )
        return directions if can_be_scored else {}

    def by_item(self) -> Directions:
        """Images query single captions and the reverse, and only the query's own item is relevant.

        An item that lacks the other modality has nothing to find, so it is only part of the gallery.
        """
        split = self._queries
        is_paired = split.is_paired
        if not is_paired[self.items].any():
            return {}
        return {
            name: Protocol(split.by_item(source, is_paired), split.by_item(target, np.ones_like(is_paired)))
            for name, (source, target) in DIRECTIONS.items()
        }


class _Items:
    """Some items of one split, from which protocols take their sides."""

    def __init__(self, dataset: Dataset, split: str, positions: np.ndarray | None = None) -> None:
        self.split = split
        self.labels: Labels = dataset.labels(split)
        self.positions = np.arange(len(self.labels)) if positions is None else positions
        self.counts = {modality: dataset.vector_counts(split, modality) for modality in MODALITIES}
        self.is_paired = has_both_modalities(dataset, split)

    def by_class(self, modality: Modality, each_caption: bool) -> Side:
        rows, owners = self._rows(modality, self.labels.labelled, each_caption)
        return Side(rows, owners, self.labels.codes[owners])

    def by_item(self, modality: Modality, is_wanted: np.ndarray) -> Side:
        rows, owners = self._rows(modality, is_wanted, each_caption=True)
        return Side(rows, owners, owners[:, None])

    def _rows(self, modality: Modality, is_wanted: np.ndarray, each_caption: bool) -> tuple[Rows, np.ndarray]:
        counts = self.counts[modality]
        items = self.positions[(is_wanted & (counts > 0))[self.positions]]
        each_caption = each_caption and bool((counts[items] > 1).any())
        rows = Rows(self.split, modality, tuple(items.tolist()), each_caption)
        return rows, items.repeat(counts[items]) if each_caption else items
