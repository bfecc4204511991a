"""Exact filters on the items' columns."""

import datetime
import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from data_loaders.common.errors import UserError

Where = Mapping[str, Any]
"""For each column a value, or a list of values of which any will do. An item must match in all the columns."""

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parse_where(conditions: Iterable[str] | None) -> dict[str, list[str]]:
    """Reads filters as the command line and the service take them.

    Args:
        conditions: Each as `COLUMN=VALUE`. A column that is named several times may have any of its values.

    Returns:
        The values of each column.
    """
    where: dict[str, list[str]] = {}
    for condition in conditions or ():
        column, is_pair, value = condition.partition("=")
        if not (column and is_pair):
            raise UserError(f"A filter is COLUMN=VALUE, not {condition!r}.")
        where.setdefault(column, []).append(value)
    return where


def json_value(cell: Any) -> Any:
    """A cell as a value that JSON can hold. NaN and infinity count as missing."""
    if cell is None or isinstance(cell, str | int):
        return cell
    if isinstance(cell, float | Decimal):
        return float(cell) if math.isfinite(cell) else None
    if isinstance(cell, list | tuple):
        return list(map(json_value, cell))
    if isinstance(cell, dict):
        return {key: json_value(value) for key, value in cell.items()}
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return cell.hex() if isinstance(cell, bytes) else str(cell)


def is_list(kind: pa.DataType) -> bool:
    """Whether a column of this type holds a list in each cell."""
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _integers(array: pa.Array) -> np.ndarray:
    """Through DLPack, because `to_numpy` imports pandas, which takes longer than a whole search."""
    return np.from_dlpack(array)


class ColumnValues:
    """A column with its distinct values numbered, so that a filter compares integers.

    A cell that is a list matches each of its members. A missing value, an empty text and an empty list all match
    None and the empty text.

    Args:
        name: The column's name, for messages.
        column: Its cells.
    """

    def __init__(self, name: str, column: pa.ChunkedArray) -> None:
        cells = column.combine_chunks()
        self._name, self._size = name, len(cells)
        self._owners = _integers(cells.value_parent_indices()) if is_list(cells.type) else None
        members = cells.flatten() if is_list(cells.type) else cells
        members = members.dictionary_decode() if pa.types.is_dictionary(members.type) else members
        members = members.cast(pa.string()) if pa.types.is_null(members.type) else members
        if pa.types.is_nested(members.type):
            raise UserError(f"The column {name!r} holds nested values, which cannot be filtered by.")
        self._type = members.type
        encoded = members.dictionary_encode(null_encoding="encode")
        self._code_of: dict[Any, int] = {None: 0}
        values = (None if value == "" else json_value(value) for value in encoded.dictionary.to_pylist())
        codes = np.array([self._code_of.setdefault(value, len(self._code_of)) for value in values], np.int32)
        self._codes = codes[_integers(encoded.indices)]

    def matching(self, wanted: Any) -> np.ndarray:
        """Finds the items that have a value.

        Args:
            wanted: The value, or a list of values. A text also stands for the number, date or truth that it spells.

        Returns:
            A boolean for each item.
        """
        is_several = isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes | Mapping)
        values = [self._as_stored(value) for value in (wanted if is_several else [wanted])]
        codes = [self._code_of[value] for value in values if value in self._code_of]
        is_wanted = np.zeros(len(self._code_of), bool)
        is_wanted[codes] = True
        is_match: np.ndarray = self._codes == codes[0] if len(codes) == 1 else is_wanted.take(self._codes)
        if self._owners is None:
            return is_match
        matches = np.full(self._size, is_wanted[0])
        matches[self._owners] = False
        matches[self._owners[is_match]] = True
        return matches

    def counts(self) -> list[tuple[Any, int]]:
        """Each value that is not missing, and how many items have it, the commonest first."""
        codes = self._codes
        if self._owners is not None:  # A value counts once for an item, however often its list repeats it.
            codes = np.unique(self._owners * len(self._code_of) + codes) % len(self._code_of)
        counted = zip(self._code_of, np.bincount(codes, minlength=len(self._code_of)).tolist(), strict=True)
        return sorted((pair for pair in counted if pair[0] is not None), key=lambda pair: (-pair[1], pair[0]))

    def _as_stored(self, value: Any) -> Any:
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            raise UserError(f"A filter on {self._name!r} takes a value or a list of values, not {value!r}.")
        value = json_value(value.item() if isinstance(value, np.generic) else value)
        if value is None or value == "":
            return None
        kind, text = self._type, str(value)
        try:
            if pa.types.is_boolean(kind):
                return _TRUTH[text.lower()]
            if pa.types.is_integer(kind):
                return int(text) if text.lstrip("+-").isdecimal() else float(text)
            if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
                with np.errstate(over="ignore"):
                    return float(np.float32(text) if pa.types.is_float32(kind) else text)
            if pa.types.is_timestamp(kind):
                return json_value(pa.scalar(datetime.datetime.fromisoformat(text), kind).as_py())
            if pa.types.is_date(kind):
                return json_value(datetime.datetime.fromisoformat(text).date())
        except (KeyError, ValueError, OverflowError):
            example = next((f", such as {known}" for known in self._code_of if known is not None), "")
            raise UserError(f"{text!r} is not a value of the kind that {self._name!r} holds{example}.") from None
        return text
