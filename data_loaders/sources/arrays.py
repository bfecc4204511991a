"""A named array in a user's file: what every reader yields, and what layouts are described over."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

from data_loaders.common.errors import UserError, first_line
from data_loaders.sources.limits import refuse_too_many_rows
from data_loaders.sources.matrices import Streamed, batch_rows
from data_loaders.sources.written_lists import is_written_vector, list_members, parse_vectors


class Array:
    """An array that reads as a `Matrix`. Nothing is read from its file until it is asked for.

    Args:
        path: Its file.
        key: Its name in the file, which is empty if the file holds nothing else.
        data: Anything with a shape, a dtype and row slices.
        lines: For a text file, the line of each row.

    Attributes:
        beside: The other arrays of its file.
    """

    is_lone_array = True
    """False for a whole table or text file, which has no shape until it is taken as features or as a column."""

    def __init__(self, path: Path, key: str, data: Any, lines: Sequence[int] = ()) -> None:
        self.path = path
        self.key = key
        self.data = data
        self._lines = lines
        self.beside: Sequence[Array] = ()

    def __str__(self) -> str:
        return f"{self.path}:{self.key}" if self.key else str(self.path)

    def __getitem__(self, rows: slice) -> np.ndarray:
        with reading(self):
            return np.asarray(self.data[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that its file declares."""
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        """The type of its values."""
        return np.dtype(self.data.dtype)

    @property
    def brief(self) -> str:
        """Its name without the folder."""
        return str(self).replace(str(self.path), self.path.name, 1)

    @property
    def title(self) -> str:
        """Its key as the user spelt it."""
        return self.key

    @property
    def identity(self) -> tuple[Path, str]:
        """Equal for two readings of one array."""
        return self.path.resolve(), self.title

    @property
    def holds_vectors(self) -> bool:
        """Whether it is a matrix, or a column of lists of numbers, and so not one of paths or captions."""
        if not self.is_lone_array or len(self.shape) != 1:
            return True
        first = self[:1].tolist() if self.dtype.kind in "OU" and self.shape[0] else [None]
        return is_written_vector(_as_written(first[0]))

    def siblings(self) -> Sequence[Array]:
        """The arrays of its file, which may include itself."""
        return self.beside

    @property
    def length(self) -> int | None:
        """How many values it has if they lie in one column or one row, and None if it is a matrix."""
        is_vector = len(self.shape) == 1 or (len(self.shape) == 2 and 1 in self.shape)
        return math.prod(self.shape) if is_vector else None

    def describe(self) -> str:
        """Its name and shape, for a list of what was found."""
        if not self.is_lone_array:
            return self.brief
        return f"{self.brief} ({' x '.join(map(str, self.shape))})"

    def where(self, row: int) -> str:
        """Locate a row for a message.

        Args:
            row: Its position, from 0.

        Returns:
            The file, with the line or else the array and the row.
        """
        return f"{self.path}, line {self._lines[row]}" if self._lines else f"{self}, row {row} (from 0)"

    def features(self) -> Array:
        """Take it as features, and refuse it if it cannot be.

        Returns:
            A matrix of real numbers with a vector a row.
        """
        if len(self.shape) == 1 and self.holds_vectors:
            return _WrittenVectors(self)
        if self.dtype.kind not in "biuf":
            hint = " For raw images and captions, use `csan extract`." if self.dtype.kind in "OSU" else ""
            raise UserError(f"{self} should hold feature vectors, and does not hold real numbers.{hint}")
        if len(self.shape) != 2 or 0 in self.shape:
            raise UserError(f"{self} should hold a feature vector a row, and has the shape {self.shape}.")
        refuse_too_many_rows(self, self.shape[:1])
        return self

    def column(self, role: str) -> Array | None:
        """Take it as a column. Only a text file has several parts to choose from.

        Args:
            role: "label", "id", "split", "text_row" or "classes".

        Returns:
            The part of it that plays the role, or None if no part does.
        """
        return self

    def whole(self) -> np.ndarray:
        """Read all of it into memory, and refuse it if it cannot fit.

        Returns:
            Its values, in its own shape.
        """
        refuse_too_many_rows(self, self.shape)
        size, memory = math.prod(self.shape) * self.dtype.itemsize, psutil.virtual_memory().total
        if size > memory:
            raise UserError(
                f"{self} takes {size / 1e9:,.0f} GB, and this machine has {memory / 1e9:,.0f} GB of memory."
            )
        return self[:]

    def values(self) -> np.ndarray:
        """Read all of it as a value, or a row of indicators, for each item.

        Returns:
            Its values, with the shapes (N, 1) and (1, N) as (N,).
        """
        values = self.whole()
        return values if self.length is None else values.ravel()

    def scalars(self) -> pa.Array | None:
        """Read it as one of the user's own columns. Call it only on an array that has a `length`.

        Returns:
            Its values in their own type, or None if they are not numbers, strings, booleans or times.
        """
        values = self.values()
        try:
            if values.dtype.kind in "OSU":
                column = pa.array(values.tolist())
            else:
                column = pa.array(values.astype(values.dtype.newbyteorder("=")))
            if pa.types.is_binary(column.type):
                column = column.cast(pa.string())
        except (pa.ArrowException, UnicodeError):
            return None
        return None if pa.types.is_nested(column.type) else column


class _WrittenVectors(Array):
    """A column whose cells are lists of numbers, as a matrix."""

    def __init__(self, column: Array) -> None:
        shape = (column.shape[0], len(list_members(_as_written(column[:1].tolist()[0])) or ()))
        super().__init__(column.path, column.key, Streamed(shape, np.dtype(np.float64), self._batches))
        self._column = column

    def where(self, row: int) -> str:
        return self._column.where(row)

    def siblings(self) -> Sequence[Array]:
        return self._column.siblings()

    def _batches(self) -> Iterator[np.ndarray]:
        step = batch_rows(self.shape)
        for start in range(0, self.shape[0], step):
            cells = list(map(_as_written, self._column[start : start + step].tolist()))
            yield parse_vectors(cells, self.shape[1], self.where, start)


def _as_written(cell: object) -> object:
    return str(list(cell)) if isinstance(cell, list | tuple | np.ndarray) else cell


def only_vector_column(columns: Sequence[Array]) -> Array | None:
    """Find the features among a table's columns, and refuse a table that has several such columns.

    Args:
        columns: The table's columns.

    Returns:
        The one whose cells are lists of numbers, if there is one.
    """
    found = [column for column in columns if column.holds_vectors and not column.key.lower().startswith("label")]
    if len(found) > 1:
        names = ", ".join(column.key for column in found)
        raise UserError(f"{found[0].path} has several columns of vectors: {names}. Name one as FILE:COLUMN.")
    return found[0] if found else None


@dataclass(frozen=True)
class ArrayStack:
    """The arrays of one role, one below the other."""

    arrays: Sequence[Array]
    """One array for all rows, or one for each split."""
    counts: Sequence[int]
    """The rows of each."""

    def where(self, row: int) -> str:
        """Locate a row for a message.

        Args:
            row: Its position in the whole stack.

        Returns:
            Its place in the array that holds it.
        """
        starts = [0, *itertools.accumulate(self.counts)]
        part = bisect_right(starts, row) - 1
        return self.arrays[part].where(row - starts[part])

    def require_rows_of(self, other: ArrayStack, advice: str = "") -> None:
        """Refuse unequal row counts: array by array if both stacks have as many arrays, and otherwise in all.

        Args:
            other: The stack whose rows this one's belong to.
            advice: A line to add to the message.
        """
        by_part = len(self.counts) == len(other.counts)
        for part in [slice(index, index + 1) for index in range(len(self.counts))] if by_part else [slice(None)]:
            if sum(self.counts[part]) != sum(other.counts[part]):
                sizes = [
                    f"{' + '.join(map(str, stack.arrays[part]))} has {sum(stack.counts[part]):,} rows"
                    for stack in (other, self)
                ]
                raise UserError(f"{sizes[0]}, but {sizes[1]}.\n{advice}".strip())


def read_cells(arrays: Sequence[Array], rows: ArrayStack, advice: str = "") -> tuple[list[object], ArrayStack]:
    """Read arrays that must hold one value for each row of the features.

    Args:
        arrays: One array for all rows, or one for each split.
        rows: The features that they belong to.
        advice: A line to add to the message if the row counts differ.

    Returns:
        The values, and the stack that locates them.
    """
    parts = [array.values() for array in arrays]
    for array, part in zip(arrays, parts, strict=True):
        if part.ndim != 1:
            raise UserError(f"{array} should hold one value a row, and has the shape {part.shape}.")
    stack = ArrayStack(arrays, [len(part) for part in parts])
    stack.require_rows_of(rows, advice)
    return [value for part in parts for value in part.tolist()], stack


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn a parser's errors into a refusal. Parsers report bad bytes with many types, from IndexError to zlib.error.

    Args:
        source: Names the file or array in the message.
    """
    try:
        yield
    except (UserError, PermissionError):
        raise
    except MemoryError:
        raise UserError(f"{source} does not fit in memory, or is damaged and declares more than it holds.") from None
    except Exception as error:
        cause = first_line(error).rstrip(".") or "it ends early"
        raise UserError(f"{source} is cut off, damaged or not what its name says: {cause}.") from None
