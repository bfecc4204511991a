"""One modality's vectors in one version of an index."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from csan_dist.searching import approximate
from csan_dist.searching.card import IndexCard, approximate_file, rows_file, vector_files
from csan_dist.searching.nearest import NO_ITEM, Ranked, best_of, top_k
from csan_dist.searching.snapshot import Snapshot
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Modality, Role

_SCREEN = "screen"


class Vectors:
    """Reads and ranks the vectors, which lie in a main file and, after an update, in a small one beside it.

    Args:
        card: What describes the version.
        snapshot: Its files.
        modality: Whose vectors these are.

    Attributes:
        roles: Those that are stored. Query vectors are only where they differ from the gallery's.
    """

    def __init__(self, card: IndexCard, snapshot: Snapshot, modality: Modality) -> None:
        self._card, self._snapshot, self._modality = card, snapshot, modality
        has_roles = card.stored_name(vector_files(modality, "query")[0])
        self.roles: list[Role] = ["gallery", "query"] if has_roles else ["gallery"]

    @cached_property
    def items(self) -> np.ndarray:
        """Each vector's item, or `NO_ITEM` if that has been removed."""
        name = self._card.stored_name(rows_file(self._modality))
        return self._matrix(name, in_memory=True) if name else np.arange(self._card.items)

    @cached_property
    def row_of_item(self) -> np.ndarray:
        """Each item's vector, or -1 if it lacks the modality."""
        rows, live = np.full(self._card.items, -1), np.flatnonzero(self.items != NO_ITEM)
        rows[self.items[live]] = live
        return rows

    @cached_property
    def main_size(self) -> int:
        """The number of rows in the main file."""
        added = self._names("gallery")[1]
        return len(self.items) - (len(self._matrix(added)) if added else 0)

    @cached_property
    def _live(self) -> np.ndarray | None:
        is_live = self.items != NO_ITEM
        return None if is_live.all() else is_live[None]

    def matrices(self, role: Role, *, in_memory: bool = False) -> list[np.ndarray]:
        """The main matrix, and the added one if there is one."""
        return [self._matrix(name, in_memory=in_memory) for name in self._names(role) if name]

    def take(self, rows: np.ndarray, role: Role) -> np.ndarray:
        """These rows of the vectors, as they are stored."""
        main, added = self._names(role)
        is_added = rows >= self.main_size
        if added and is_added.all():  # The main file need not be downloaded then.
            return self._matrix(added)[rows - self.main_size]
        taken = self._matrix(main)[np.where(is_added, 0, rows)]
        if added:
            taken[is_added] = self._matrix(added)[rows[is_added] - self.main_size]
        return taken

    def preload(self) -> None:
        """Takes all that a search needs into memory."""
        from csan_dist.searching import screen  # A single search does without its library.

        for role in self.roles:
            self.matrices(role, in_memory=True)
        for name in filter(None, self._names("gallery")):
            matrix, made = self._matrix(name), self._snapshot.made_from(name)
            if matrix.dtype == np.float32 and matrix.nbytes > screen.LEAST_BYTES and _SCREEN not in made:
                made[_SCREEN] = screen.Screen(matrix)
        _ = self.row_of_item
        if self._modality in self._card.approximate_recall:
            self._load(approximate_file(self._modality), _read_approximate)

    def nearest(self, queries: np.ndarray, k: int, passes: np.ndarray | None, *, exact: bool) -> Ranked:
        """Ranks the items.

        Args:
            queries: Vectors of shape (queries, width).
            k: The most results for each query.
            passes: Which items pass the filters, as booleans of shape (queries, items) or (1, items), if any.
            exact: Whether to ignore the approximate index. A search with a filter always does.
        """
        allowed = self._live
        if passes is not None:
            allowed = passes.take(self.items, axis=1) if self._card.stored_name(rows_file(self._modality)) else passes
            allowed = allowed if self._live is None else allowed & self._live
        is_approximate = not exact and passes is None and self._modality in self._card.approximate_recall
        parts, start = [], 0
        for name in filter(None, self._names("gallery")):
            matrix = self._matrix(name)
            rows = slice(start, start + len(matrix))
            its_allowed, items = None if allowed is None else allowed[:, rows], self.items[rows]
            if is_approximate and start == 0:
                parts.append(self._approximate_top_k(queries, matrix, k, its_allowed, items))
            elif screen := self._snapshot.made_from(name).get(_SCREEN):
                parts.append(screen.top_k(queries, k, its_allowed, items))
            else:
                parts.append(top_k(queries, matrix, k, its_allowed, items))
            start = rows.stop
        return best_of(parts, k)

    def _approximate_top_k(
        self, queries: np.ndarray, main: np.ndarray, k: int, live: np.ndarray | None, items: np.ndarray
    ) -> Ranked:
        index = self._load(approximate_file(self._modality), _read_approximate)
        scores, rows = approximate.search(index, queries, min(k, len(main)), None if live is None else live[0])
        found = items[rows]
        if (short := rows[:, -1] < 0).any():  # The probed lists held fewer than k items.
            scores[short], found[short] = top_k(queries[short], main, k, live, items)
        return scores, found

    def _names(self, role: Role) -> tuple[str, str | None]:
        main, added = vector_files(self._modality, role if role in self.roles else "gallery")
        return self._card.stored_name(main) or main, self._card.stored_name(added)

    def _matrix(self, stored_name: str, *, in_memory: bool = False) -> np.ndarray:
        return self._snapshot.matrix(stored_name, self._card.files[stored_name], in_memory=in_memory)

    def _load(self, name: str, read: Callable[[Location], Any]) -> Any:
        stored_name = self._card.stored_name(name) or name
        return self._snapshot.load(stored_name, self._card.files[stored_name], read)


def _read_approximate(file: Location) -> Any:
    return approximate.load(np.frombuffer(file.read(), np.uint8))
