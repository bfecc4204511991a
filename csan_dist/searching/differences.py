"""How a gallery differs from the version that it is to replace, and whether that looks like an accident."""

import posixpath
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csan_dist.searching.card import Changes
from csan_dist.searching.filters import json_value
from csan_dist.searching.fingerprints import Fingerprints
from csan_dist.searching.gallery_items import Gallery
from csan_dist.searching.item_table import ItemTable
from csan_dist.searching.version import Version
from data_loaders.common.errors import UserError

_FEW_ITEMS = 20  # Removing up to this many is never taken for an accident, however small the index.
_CAUSES_SHOWN = 10
_ADVICE = "Nothing was changed. If that is meant, pass --force."


class Differences:
    """Compares items by id.

    Args:
        old: The version that is being updated.
        gallery: All items of the new one.
    """

    def __init__(self, old: Version, gallery: Gallery) -> None:
        self._old, self._gallery, self._new = old, gallery, ItemTable(gallery.items)
        old_ids = old.items.table["id"].cast(gallery.items["id"].type)
        earlier = pc.index_in(gallery.items["id"], old_ids).fill_null(-1).to_numpy()
        self._new_rows = np.flatnonzero(earlier >= 0)
        self._old_rows = earlier[self._new_rows]
        self._changed: set[int] = set()
        self._blanked: set[int] = set()
        for name in {*old.items.table.column_names, *gallery.items.column_names} - {"id"}:
            self._compare(name)

    @property
    def is_reordered(self) -> bool:
        """Whether the items that stay come in another order, by which equal scores rank."""
        return bool((np.diff(self._old_rows) < 0).any())

    def changes(self, before: Fingerprints, after: Fingerprints, encoded: dict[str, int]) -> Changes:
        """Counts the differences, given the keys of both versions and how many vectors were computed."""
        changed, pairs = set(self._changed), list(zip(self._old_rows.tolist(), self._new_rows.tolist(), strict=True))
        for modality in before.keys.keys() | after.keys.keys():
            then = before.keys.get(modality) or [None] * len(before.stamps)
            now = after.keys.get(modality) or [None] * len(after.stamps)
            changed.update(position for position, (old, new) in enumerate(pairs) if then[old] != now[new])
        added, removed = len(self._gallery.items) - len(pairs), self._old.card.items - len(pairs)
        return Changes(added=added, changed=len(changed), removed=removed, encoded=encoded)

    def refuse_accidents(self) -> None:
        """Refuses to drop items or cells that may be missing only because the source cannot be read whole."""
        gallery, old = self._gallery, self._old
        gone = np.setdiff1d(np.arange(old.card.items), self._old_rows, assume_unique=True).tolist()
        old_paths = old.items.values("path") if gone else []
        new_paths = set(self._new.values("path") if gone else ()) - {None}
        # Ids that follow from file names all change once two names clash, and those items are not lost.
        lost = [old_paths[row] for row in gone if old_paths[row] not in new_paths]
        causes = list(gallery.unread) if len(gallery.unread) > len(old.card.unread) and (lost or self._blanked) else []
        causes += [f"{place}: {gallery.left_out[place]}" for place in _holders(lost, gallery.left_out)]
        if causes:
            loss = f"remove {len(lost):,} items" if lost else f"empty cells of {len(self._blanked):,} items"
            shown = "\n".join(list(dict.fromkeys(causes))[:_CAUSES_SHOWN])
            raise UserError(f"The update would {loss} while a part of the source cannot be read:\n{shown}\n{_ADVICE}")
        if len(lost) > max(_FEW_ITEMS, old.card.items / 2):
            raise UserError(
                f"The update would remove {len(lost):,} of {old.card.items:,} items, as it would if the source were "
                f"cut off or not mounted. {_ADVICE}"
            )

    def _compare(self, name: str) -> None:
        then, now = (
            table[name].take(rows) if name in table.column_names else pa.chunked_array([pa.nulls(len(rows))])
            for table, rows in ((self._old.items.table, self._old_rows), (self._gallery.items, self._new_rows))
        )
        if then.equals(now):
            return
        positions = np.arange(len(now))
        if then.type == now.type == pa.string():  # The usual case, in which Arrow finds the few cells that differ.
            positions = np.flatnonzero(pc.not_equal(then, now).fill_null(True).to_numpy())
        cells = (column.take(positions).to_pylist() for column in (then, now))
        for position, old, new in zip(positions.tolist(), *cells, strict=True):
            if old != new and json_value(old) != json_value(new):
                self._changed.add(position)
                if new is None:
                    self._blanked.add(position)


def _holders(paths: list[str | None], places: Collection[str]) -> Iterator[str]:
    """Those of the places that are a folder or a container of one of the paths, such as a link that leads nowhere."""
    folders = {path.rpartition("#")[0] for path in paths if path} | {posixpath.dirname(path or "") for path in paths}
    seen = set()
    for folder in sorted(folders):
        while folder not in seen:
            seen.add(folder)
            if folder in places:
                yield folder
            folder = posixpath.dirname(folder)
