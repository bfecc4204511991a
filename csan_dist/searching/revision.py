"""Works out one modality's vectors for a new version, embedding only the items whose keys the old one lacks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from csan_dist.models.saved import RetrievalModel
from csan_dist.searching.fingerprints import Key
from csan_dist.searching.gallery_items import Gallery, Indexer
from csan_dist.searching.nearest import NO_ITEM
from csan_dist.searching.vectors import Vectors
from data_loaders.datasets.items import Modality, Role

_ROWS_AT_ONCE = 4096  # Bounds the memory of vectors on their way from one matrix to another.


@dataclass(frozen=True)
class Revision:
    """A modality's vectors as the old main file and the rows to add to it. A new index has only added rows."""

    old: Vectors | None
    """The old version's vectors, if it has the modality."""
    main_size: int
    """The number of rows in the old main file."""
    added: dict[Role, np.ndarray]
    """For each role, the vectors that are not in the old main file, as they are stored."""
    rows: np.ndarray
    """For each item that has the modality, its vector's row in the main file followed by the added ones."""
    items: np.ndarray
    """The same items' rows in the gallery."""
    keys: list[Key | None]
    """The key of each item of the gallery."""
    embedded: int
    """How many vectors were computed."""

    @property
    def drift(self) -> float:
        """The added rows and the main file's unused ones, as a share of the main file's."""
        added = len(self.added["gallery"])
        unused = self.main_size + added - len(self.rows)
        return (added + unused) / self.main_size if self.main_size else np.inf

    def item_of_row(self) -> np.ndarray:
        """Each vector's item, or `NO_ITEM`."""
        items = np.full(self.main_size + len(self.added["gallery"]), NO_ITEM)
        items[self.rows] = self.items
        return items

    def take(self, positions: np.ndarray, role: Role) -> np.ndarray:
        """The vectors of the items at these positions among those that have the modality."""
        added, rows = self.added.get(role, self.added["gallery"]), self.rows[positions]
        taken, is_added = np.empty((len(rows), added.shape[1]), added.dtype), rows >= self.main_size
        taken[is_added] = added[rows[is_added] - self.main_size]
        if self.old:
            taken[~is_added] = self.old.take(rows[~is_added], role)
        return taken

    def merged(self, role: Role) -> np.ndarray:
        """All vectors as one matrix, in the items' order."""
        added = self.added[role]
        if len(added) == len(self.rows):
            return added
        merged = np.empty((len(self.rows), added.shape[1]), added.dtype)
        for positions in _in_steps(len(merged)):
            merged[positions] = self.take(positions, role)
        return merged


def revise(indexer: Indexer, gallery: Gallery, modality: Modality) -> Revision:
    """Finds or computes a vector for each item of a gallery that has a modality.

    Args:
        indexer: The model, and the version that is being updated.
        gallery: All items of the new version.
        modality: "image" or "text".
    """
    old = indexer.old.vectors(modality) if indexer.old and modality in indexer.known.keys else None
    stored = _StoredRows(old, indexer.known.keys.get(modality, []))
    model, items = indexer.model, gallery.rows_with(modality)
    # Query vectors are stored only where they differ, so that a search by id never needs the model.
    roles: list[Role] = ["gallery", "query"] if model.chain.head.has_roles else ["gallery"]
    example = _embedded(model, np.ones((1, model.card.dims[modality])), modality, "gallery")
    # Memory that is never written to is never taken, so room for all items costs nothing.
    added = {role: np.empty((len(items), example.shape[1]), example.dtype) for role in roles}
    keys: list[Key | None] = [None] * len(gallery.items)
    rows: list[int] = []
    computed: dict[Key, int] = {}
    copies: list[tuple[int, int]] = []
    count, item_list = 0, items.tolist()
    for part in gallery.parts[modality]():
        wanted, slots = [], []
        for position, key in enumerate(part.keys):
            keys[item_list[len(rows)]] = key
            if (row := stored.claim(key)) >= 0:
                rows.append(row)
                continue
            if key in stored.any_row:
                copies.append((count, stored.any_row[key]))
            elif key in computed:
                copies.append((count, -1 - computed[key]))
            else:
                computed[key] = count
                wanted.append(position)
                slots.append(count)
            rows.append(stored.main_size + count)
            count += 1
        done = 0
        for features in part.features(wanted) if wanted else ():
            for role in roles:
                added[role][slots[done : done + len(features)]] = _embedded(model, features, modality, role)
            done += len(features)
    _copy(np.array(copies, np.int64).reshape(-1, 2), added, old)
    added = {role: matrix[:count] for role, matrix in added.items()}
    return Revision(old, stored.main_size, added, np.array(rows, np.int64), items, keys, len(computed))


class _StoredRows:
    """Finds the old vectors by their keys. Each row of the main file serves one item, so equal keys form a chain."""

    def __init__(self, old: Vectors | None, keys: Sequence[Key | None]) -> None:
        self.main_size = old.main_size if old else 0
        rows = old.row_of_item.tolist() if old else []
        self.any_row = dict(zip(keys, rows, strict=True))
        self._first: dict[Key | None, int] = {}
        self._next = [-1] * self.main_size
        for key, row in zip(reversed(keys), reversed(rows), strict=True):
            if 0 <= row < self.main_size:
                self._next[row], self._first[key] = self._first.get(key, -1), row

    def claim(self, key: Key) -> int:
        """A row of the main file that has this key and no item yet, or else -1."""
        if (row := self._first.get(key, -1)) >= 0:
            self._first[key] = self._next[row]
        return row


def _copy(copies: np.ndarray, added: dict[Role, np.ndarray], old: Vectors | None) -> None:
    """Each copy is an added row and its origin: a row of the old vectors, or -1 minus another added row."""
    for positions in _in_steps(len(copies)):
        targets, origins = copies[positions].T
        is_old = origins >= 0
        for role, matrix in added.items():
            matrix[targets[~is_old]] = matrix[-1 - origins[~is_old]]
            if old and is_old.any():
                matrix[targets[is_old]] = old.take(origins[is_old], role)


def _embedded(model: RetrievalModel, features: np.ndarray, modality: Modality, role: Role) -> np.ndarray:
    vectors = model.embed(features, modality, role)
    return np.packbits(vectors > 0, axis=1) if model.chain.head.is_binary else vectors


def _in_steps(count: int) -> list[np.ndarray]:
    return [np.arange(start, min(start + _ROWS_AT_ONCE, count)) for start in range(0, count, _ROWS_AT_ONCE)]
