"""Brings the arrays of a layout into the order of its images, wherever their files carry ids."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array, ArrayStack
from data_loaders.sources.joining import BY_POSITION, NO_ROW, Join, Key, find_join, keys_beside, refuse_unshared_ids
from data_loaders.sources.layouts import ArrayRole
from data_loaders.sources.matching import Match
from data_loaders.sources.names import is_id_name, is_index_name


class Alignment:
    """How the rows of each file belong to the images. A file that shares no ids with them goes by position.

    Args:
        match: The arrays, by their roles.
        image: The images' features.
        join_on: The names of the id columns, if the user gave them, or "none" to join by position.

    Attributes:
        joins: The joins that were made.
    """

    def __init__(self, match: Match, image: ArrayStack, join_on: Sequence[str] = ()) -> None:
        self._match, self._image, self._join_on = match, image, join_on
        self.joins: list[Join] = []
        self._unjoined: list[str] = []
        roles: tuple[ArrayRole, ...] = ("labels", "text_labels", "split", "text_row")
        self._taken = [array for role in roles for array in match.columns(role)]
        self._own_keys = [
            keys_beside([array], [count], self._taken) for array, count in zip(image.arrays, image.counts, strict=True)
        ]
        self._keys = keys_beside(image.arrays, image.counts, self._taken) if image.arrays[1:] else self._own_keys[0]
        self._own_paths = {array.path for array in image.arrays}
        # Ids from a file that merely lies beside features without ids. Nothing says that it is in their order.
        self._borrowed: Key | None = None

        self._ids = match.columns("ids")
        if self._ids and all(array.length is not None and array.scalars() is not None for array in self._ids):
            key = Key.of(self._ids)
            is_chosen = "ids" in match.chosen or not match.arrays["ids"][0].key
            if self._is_elsewhere(self._ids) and (join := find_join(self._keys, self._keys_of(self._ids), join_on)):
                self.joins.append(join)
                self._ids = [joined(self._ids, join)] if is_chosen else []
            elif len(key.values) == sum(image.counts) and (is_chosen or not self._has_named_ids()):
                self._keys = [key, *self._keys]
                self._borrowed = key if self._is_elsewhere(self._ids) and not is_chosen else None

    def columns(self, role: ArrayRole) -> list[Array]:
        """Take a role's arrays in the order of the images.

        Args:
            role: "labels" or "split".

        Returns:
            Its arrays. Where they were joined by id, an image that has no row in them has an empty value.
        """
        arrays = self._match.columns(role)
        if not self._is_elsewhere(arrays):
            return arrays
        counts = [array.length or len(array.values()) for array in arrays]
        groups = self._join_groups(arrays, counts, [], is_text=False)
        if not groups and not self._keys:
            self._keys = [key for key in keys_beside(arrays, counts, self._taken) if _is_id_column(key)]
            self._borrowed = next(iter(self._keys), None)
        return [joined(group, join) for group, join in groups] or arrays

    def item_of_text(self, text: ArrayStack) -> np.ndarray | None:
        """Find each text's image by id.

        Args:
            text: The texts' features.

        Returns:
            The image's row for each text, or None if the texts do not name their images.
        """
        if not self._is_elsewhere(text.arrays) and text.counts == self._image.counts:
            return None
        groups = self._join_groups(text.arrays, text.counts, self._match.columns("text_labels"), is_text=True)
        rows, start = [], 0
        for _, join in groups:
            if len(lone := np.flatnonzero(join.item_of_row == NO_ROW)):
                raise UserError(
                    f"{join.other.where(lone[0])}: no image has the id {join.other.values[lone[0]]!r} in {join.items}; "
                    f"{len(lone):,} texts name no image.\nAdd their images, or take those rows out."
                )
            rows.append(start + join.item_of_row)
            start += len(join.items.values)
        return np.concatenate(rows) if rows else None

    def ids(self) -> Sequence[Array]:
        """The items' ids: those that the user or the layout names, or else those by which files were joined."""
        if self._ids or "ids" in self._match.chosen:
            return self._ids
        named = [join.items for join in self.joins if not is_index_name(join.items.name) or not join.items.is_numeric]
        covering = [key for key in self._keys if any(key.name == other.name for other in named)]
        # A table of features is read only with its ids, as it has no other place for them.
        if not self._match.arrays["image"][0].key and not self._match.arrays["image"][0].is_lone_array:
            covering += [key for key in self._keys if _is_id_column(key)]
        return next((key.arrays for key in covering if len(key.distinct) == len(key.values)), [])

    def join_file(self, arrays: Sequence[Array]) -> Join | None:
        """Join a file that holds only further columns.

        Args:
            arrays: Its columns.

        Returns:
            The join, or None if it shares no ids with the images.
        """
        keys = [key for key in self._keys_of(arrays[:1]) if key.is_unique]
        if join := find_join(self._keys, keys, self._join_on):
            self.joins.append(join)
        return join

    def has_other_ids(self, arrays: Sequence[Array]) -> bool:
        """Test a file that `join_file` could not join.

        Args:
            arrays: Its columns.

        Returns:
            Whether both it and the images have ids, so that its rows are not the images' rows.
        """
        is_by_id = BY_POSITION not in self._join_on and self._has_named_ids()
        return is_by_id and any(key.name in ("id", "ids") for key in self._keys_of(arrays[:1]))

    def join_of(self, path: Path) -> Join | None:
        """Look up how a file was joined.

        Args:
            path: The file.

        Returns:
            The join of its rows to all of the images, if there is one.
        """
        whole = (join for join in self.joins if len(join.items.values) == sum(self._image.counts))
        return next((join for join in whole if [array.path for array in join.other.arrays] == [path]), None)

    def notes(self) -> list[str]:
        """A note on each join that moved a row or left one over, and on files whose ids were of no use."""
        return [*dict.fromkeys(join.note() for join in self.joins if not join.is_by_position), *self._unjoined]

    def _is_elsewhere(self, arrays: Sequence[Array]) -> bool:
        return any(array.path not in self._own_paths for array in arrays)

    def _has_named_ids(self) -> bool:
        return any(is_id_name(key.name) and key.is_unique for key in self._keys)

    def _keys_of(self, arrays: Sequence[Array]) -> list[Key]:
        own = [Key.of(arrays)] if all(array.scalars() is not None for array in arrays) else []
        is_taken = any(array.identity == arrays[0].identity for array in self._taken)
        return ([] if is_taken else own) + keys_beside(arrays, [array.length or 0 for array in arrays], self._taken)

    def _join_groups(
        self, arrays: Sequence[Array], counts: Sequence[int], companions: Sequence[Array], *, is_text: bool
    ) -> list[tuple[Sequence[Array], Join]]:
        """One join for all rows, or one for each split where ids start anew in each. None of them if ids lack."""
        keys = keys_beside(arrays, counts, self._taken)
        if len(companions) == len(arrays) and self._is_elsewhere(companions):
            keys += keys_beside(companions, counts, self._taken)
        groups: list[tuple[Sequence[Array], Join]] = []
        if join := find_join(self._keys, keys, self._join_on):
            groups = [(arrays, join)]
        elif len(arrays) == len(self._own_keys) > 1:
            for array, count, own_keys in zip(arrays, counts, self._own_keys, strict=True):
                if not (join := find_join(own_keys, keys_beside([array], [count], self._taken), self._join_on)):
                    groups = []
                    break
                groups.append(([array], join))
        if not groups and BY_POSITION not in self._join_on:
            refuse_unshared_ids(self._keys, keys, same_name_only=is_text)
            ours, theirs = (next(filter(_is_id_column, side), None) for side in (self._keys, keys))
            if ours and theirs and ours.values != theirs.values:
                self._unjoined.append(f"{ours} and {theirs} share no ids, so their rows were joined by position.")
        for _, join in groups:
            is_reordered = not join.is_by_position and len(join.item_of_row) == len(join.items.values)
            if join.items is self._borrowed and is_reordered:
                raise UserError(
                    f"{join.items} and {join.other} list their ids in different orders, and the images have no ids."
                    "\nName the column that is in the images' order with --ids FILE:COLUMN."
                )
            self.joins.append(join)
        return groups


def _is_id_column(key: Key) -> bool:
    is_name = not key.is_numeric and not any(" " in value for value in key.values) and key.name != "caption"
    return key.is_unique and (is_id_name(key.name) or is_name)


def joined(arrays: Sequence[Array], join: Join) -> Array:
    """Put another file's values in the order of the items.

    Args:
        arrays: They hold a value, or a row of indicators, for each of the file's rows.
        join: Which item each of those rows belongs to.

    Returns:
        An array with a row for each item, which is empty where the file has none.
    """
    return _Joined(arrays, join)


class _Joined(Array):
    def __init__(self, arrays: Sequence[Array], join: Join) -> None:
        values = np.concatenate([array.values() for array in arrays])
        self._rows, self._join = join.row_of_item(), join
        self._stack = ArrayStack(arrays, [len(array.values()) for array in arrays])
        for row in np.flatnonzero((join.item_of_row != NO_ROW) & (not join.other.is_unique)).tolist():
            first = self._rows[join.item_of_row[row]]
            if str(values[row : row + 1].tolist()) != str(values[first : first + 1].tolist()):
                raise UserError(
                    f"{self._stack.where(row)} and {self._stack.where(first)} give {join.other.values[row]!r} "
                    "different values. Keep one row for each id, and write several classes as cat|dog."
                )
        taken = values[self._rows]
        if (lacking := self._rows == NO_ROW).any():
            taken = taken.astype(object) if taken.ndim == 1 else taken
            taken[lacking] = None if taken.ndim == 1 else 0
        super().__init__(arrays[0].path, arrays[0].key, taken)

    def where(self, row: int) -> str:
        if self._rows[row] == NO_ROW:
            return f"{self.path}, which has no row for {self._join.items.values[row]!r}"
        return self._stack.where(int(self._rows[row]))
