"""Matches the rows of two files by the ids that both carry, whatever the columns are called."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array, ArrayStack
from data_loaders.sources.names import as_text, check_ids, is_id_name, is_index_name, split_in_name
from data_loaders.sources.table_cells import column_name

NO_ROW = -1
BY_POSITION = "none"
"""The value of `--join-on` that joins by position."""
# How sure it is that two columns whose values overlap are the same ids.
_DOUBTFUL, _SAME_NAME, _SURE = range(3)


@dataclass(frozen=True)
class Key:
    """A column that may hold ids."""

    arrays: Sequence[Array]
    """One array for all rows, or one for each split."""
    values: list[str]
    """Its cells."""

    @classmethod
    def of(cls, arrays: Sequence[Array]) -> "Key":
        """Read arrays as one column.

        Args:
            arrays: They hold a value a row, and lie one below the other.

        Returns:
            Their cells as text.
        """
        return cls(arrays, [as_text(value) for array in arrays for value in array.values().tolist()])

    def __str__(self) -> str:
        return f"{self.arrays[0].path.name}:{self.arrays[0].title}".removesuffix(":")

    @property
    def name(self) -> str:
        """Its header, without the word for a split."""
        return _name(self.arrays[0])

    @cached_property
    def distinct(self) -> set[str]:
        """The values that occur in it."""
        return set(self.values) - {""}

    @cached_property
    def is_unique(self) -> bool:
        """Whether no value repeats."""
        return len(self.distinct) == len(self.values) - self.values.count("")

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most values are whole numbers, which two unrelated columns may share by chance."""
        return 2 * sum(map(str.isdecimal, self.distinct)) > len(self.distinct)

    @cached_property
    def may_be_row_numbers(self) -> bool:
        """Whether it holds just the numbers of its rows, in any order, and its name does not call them ids."""
        numbers = [int(value) for value in self.distinct if value.isdecimal()] if self.is_numeric else []
        is_count = bool(numbers) and min(numbers) <= 1 and max(numbers) - min(numbers) + 1 == len(numbers)
        return is_count and self.is_unique and not is_id_name(self.name)

    def check(self) -> None:
        """Refuse an empty or repeated id."""
        check_ids(self.values, self.where, " To join the files by position, pass --join-on none.")

    def where(self, row: int) -> str:
        """Locate a row for a message.

        Args:
            row: Its position, from 0.

        Returns:
            Its place in the user's files.
        """
        return ArrayStack(self.arrays, [array.length or 0 for array in self.arrays]).where(row)


@dataclass(frozen=True)
class Join:
    """Which item each row of another file belongs to."""

    items: Key
    """The items' ids."""
    other: Key
    """The other file's ids."""
    item_of_row: np.ndarray
    """For each of its rows, the item's row, or NO_ROW."""

    @property
    def matched(self) -> int:
        """How many of its rows name an item."""
        return int((self.item_of_row != NO_ROW).sum())

    @property
    def is_by_position(self) -> bool:
        """Whether the file has a row for each item, in the items' order."""
        return np.array_equal(self.item_of_row, np.arange(len(self.items.values)))

    def row_of_item(self) -> np.ndarray:
        """For each item, its first row in the other file, or NO_ROW."""
        rows = np.full(len(self.items.values), NO_ROW)
        items, first_rows = np.unique(self.item_of_row, return_index=True)
        rows[items[items != NO_ROW]] = first_rows[items != NO_ROW]
        return rows

    def note(self) -> str:
        """What was joined, and what was left over on either side."""
        note = f"Joined {self.other} to {self.items} by id."
        if len(lacking := np.flatnonzero(self.row_of_item() == NO_ROW)):
            note += f" {len(lacking):,} items have no row there, such as {self.items.values[lacking[0]]!r}."
        if len(extra := np.flatnonzero(self.item_of_row == NO_ROW)):
            note += f" {len(extra):,} of its rows name no item, such as {self.other.values[extra[0]]!r}."
        return note


def is_row_index(array: Array) -> bool:
    """Test an array.

    Args:
        array: Any array.

    Returns:
        Whether it is a data frame's index that only numbers the rows, and so holds no data.
    """
    return (
        bool(array.key) and is_index_name(array.title) and _may_hold_ids(array) and Key.of([array]).may_be_row_numbers
    )


def keys_beside(arrays: Sequence[Array], counts: Sequence[int], taken: Iterable[Array] = ()) -> list[Key]:
    """List the columns that may hold the ids of some arrays' rows.

    Args:
        arrays: One array for all rows, or one for each split.
        counts: The rows of each.
        taken: Arrays that have another role.

    Returns:
        The columns of strings or whole numbers that lie beside each of the arrays, and have as many rows.
    """
    excluded = {array.identity for array in [*arrays, *taken]}
    parts: dict[str, dict[int, Array]] = defaultdict(dict)
    for part, (array, count) in enumerate(zip(arrays, counts, strict=True)):
        split = split_in_name(array.key)[0]
        for other in array.siblings():
            is_other_split = split is not None and split_in_name(other.key)[0] not in (None, split)
            if other.key and other.identity not in excluded and other.length == count and not is_other_split:
                parts[_name(other)].setdefault(part, other)
    columns = [list(found.values()) for found in parts.values() if len(found) == len(arrays)]
    return [Key.of(column) for column in columns if all(map(_may_hold_ids, column))]


def find_join(item_keys: Sequence[Key], other_keys: Sequence[Key], join_on: Sequence[str] = ()) -> Join | None:
    """Find the columns by which another file's rows name the items, and refuse if that is in doubt.

    Args:
        item_keys: The columns that may hold the items' ids.
        other_keys: The other file's columns that may hold ids.
        join_on: The names of the id columns, if the user gave them, or "none" to join by position.

    Returns:
        The join, or None if the files share no ids.
    """
    chosen = set(map(column_name, join_on))
    if BY_POSITION in chosen:
        return None
    item_keys, other_keys = ([key for key in keys if key.name in chosen] or keys for keys in (item_keys, other_keys))
    pairs = [(ours, theirs) for ours in item_keys if ours.is_unique for theirs in other_keys]
    joins = [join for pair in pairs if (join := _join(*pair, chosen))] or [
        replace(join, items=ours, other=theirs)
        for ours, theirs in pairs
        if (stems := _file_stems(ours)).is_unique and (join := _join(stems, _file_stems(theirs), chosen))
    ]
    if not joins:
        return None

    def merit(join: Join) -> tuple[int, int]:
        return _certainty(join.items, join.other, chosen), join.matched

    best = max(joins, key=merit)
    if merit(best)[0] == _DOUBTFUL:
        if moved := next((join for join in joins if not join.is_by_position), None):
            raise UserError(
                f"{moved.other} and {moved.items} hold the same numbers in different orders, and may be ids or mere "
                f"row numbers.\nPass --join-on {moved.other.name!r} to join by them, or --join-on none for by position."
            )
        return None
    for rival in joins:
        if merit(rival) == merit(best) and (rival.item_of_row != best.item_of_row).any():
            raise UserError(
                f"Both {best.other} with {best.items}, and {rival.other} with {rival.items}, could join the files, "
                "and they pair different rows.\nName the column of ids with --join-on COLUMN."
            )
    return best


def refuse_unshared_ids(item_keys: Sequence[Key], other_keys: Sequence[Key], *, same_name_only: bool) -> None:
    """Refuse files that `find_join` could not join, although each has a column that is named as ids.

    Args:
        item_keys: The columns that may hold the items' ids.
        other_keys: The other file's columns that may hold ids.
        same_name_only: Whether the other file's rows may have ids of their own under another name, as texts may.
    """
    for ours in item_keys:
        for theirs in other_keys:
            is_named_alike = ours.name == theirs.name or not same_name_only
            if is_named_alike and is_id_name(ours.name) and is_id_name(theirs.name) and ours.values != theirs.values:
                if ours.distinct & theirs.distinct and ours.name == theirs.name:
                    ours.check()
                if ours.is_unique and theirs.is_unique:
                    raise UserError(
                        f"{ours} and {theirs} share few ids or none: they start with {ours.values[0]!r} and "
                        f"{theirs.values[0]!r}.\nSpell the ids alike, or pass --join-on none to join by position."
                    )


def _name(array: Array) -> str:
    return column_name(split_in_name(array.title)[1])


def _may_hold_ids(array: Array) -> bool:
    values = None if array.length is None else array.scalars()
    if values is not None and pa.types.is_floating(values.type):
        # MATLAB stores ids as doubles, and so does pandas where one is missing.
        return all(value is None or value != value or value.is_integer() for value in values.to_pylist())
    return values is not None and (pa.types.is_string(values.type) or pa.types.is_integer(values.type))


def _certainty(ours: Key, theirs: Key, chosen: set[str]) -> int:
    if {ours.name, theirs.name} & chosen or not (ours.may_be_row_numbers or theirs.may_be_row_numbers):
        return _SURE
    return _SAME_NAME if ours.name == theirs.name and not is_index_name(ours.name) else _DOUBTFUL


def _join(ours: Key, theirs: Key, chosen: set[str]) -> Join | None:
    shared, fewest = len(ours.distinct & theirs.distinct), min(len(ours.distinct), len(theirs.distinct))
    is_named = (is_id_name(ours.name) or ours.name in chosen) and (is_id_name(theirs.name) or theirs.name in chosen)
    if not theirs.is_numeric:
        fits = is_named or theirs.is_unique or 2 * shared > len(ours.distinct)
    elif _certainty(ours, theirs, chosen) == _DOUBTFUL:
        fits = shared == len(ours.distinct) == len(theirs.distinct) and theirs.is_unique
    elif theirs.is_unique:
        fits = is_named or ours.name == theirs.name or shared == fewest
    else:
        # Numbers that repeat may be classes or counts, unless they name nearly every item.
        fits = shared == len(ours.distinct) or (is_named and 2 * shared > len(ours.distinct))
    if not fits or 2 * shared <= (0 if theirs.is_unique and not theirs.is_numeric else fewest):
        return None
    row_of = {value: row for row, value in enumerate(ours.values) if value}
    return Join(ours, theirs, np.array([row_of.get(value, NO_ROW) for value in theirs.values]))


def _file_stems(key: Key) -> Key:
    """One file may name an image by its path on any system, and another by its bare name."""

    def stem(value: str) -> str:
        name, ending = posixpath.splitext(unicodedata.normalize("NFC", value).replace("\\", "/").rpartition("/")[2])
        name = name if ending[1:].isalpha() else name + ending
        return (name.lstrip("0") or "0") if name.isdecimal() else name

    return Key(key.arrays, list(map(stem, key.values)))
