"""Views that join, turn and stream matrices without holding them in memory."""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import IO, Any

import numpy as np

from data_loaders.datasets.items import Matrix

# A batch takes a few megabytes: enough that the cost of each read does not count.
BATCH_VALUES = 1 << 20


class Stacked:
    """Matrices of one width, one below the other."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()
        self.shape = (self._starts[-1], *parts[0].shape[1:])
        self.dtype = np.result_type(*(part.dtype for part in parts))

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        pieces = [
            part[max(start, first) - first : min(stop, last) - first]
            for part, first, last in zip(self._parts, self._starts, self._starts[1:], strict=False)
            if max(start, first) < min(stop, last)
        ]
        return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces)).astype(self.dtype, copy=False)


class Transposed:
    """A matrix that is stored a row a column, as MATLAB stores it in HDF5."""

    def __init__(self, columns: Any) -> None:
        self.columns = columns
        self.shape = tuple(columns.shape[::-1])
        self.dtype = columns.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.asarray(self.columns[..., rows]).T


class Densified:
    """A SciPy sparse matrix, whose rows are made dense as they are read."""

    def __init__(self, sparse: Any) -> None:
        self._sparse = sparse
        self.shape = sparse.shape
        self.dtype = sparse.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.asarray(self._rows[rows].toarray())

    @cached_property
    def _rows(self) -> Any:
        """Converted only when it is read, because that takes memory for every row that the matrix declares."""
        if hasattr(self._sparse, "check_format"):
            self._sparse.check_format()  # SciPy trusts the indices, and bad ones would write outside the array.
        return self._sparse.tocsr()


class Streamed:
    """A matrix that its file yields only from the top. Reading on is cheap; going back starts again."""

    _held: np.ndarray

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, batches: Callable[[], Iterator[np.ndarray]]) -> None:
        self.shape = shape
        self.dtype = dtype
        self._batches = batches
        self._rewind()

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        if start < self._first_held:
            self._rewind()
        pieces = []
        while True:
            pieces.append(self._held[max(start - self._first_held, 0) : stop - self._first_held])
            if self._first_held + len(self._held) >= stop:
                return np.concatenate(pieces)
            self._first_held += len(self._held)
            self._held = next(self._rest)

    def _rewind(self) -> None:
        self._rest = self._batches()
        self._first_held = 0
        self._held = np.empty((0, *self.shape[1:]), self.dtype)


class Reordered:
    """A matrix's rows in another order. They pass through a scratch file, as most sources read only from the top."""

    def __init__(self, source: Matrix, order: np.ndarray) -> None:
        self._source = source
        self._order = order
        self.shape = source.shape
        self.dtype = source.dtype
        self._row_bytes = self.shape[1] * self.dtype.itemsize

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        self._scratch.seek(start * self._row_bytes)
        content = self._scratch.read((stop - start) * self._row_bytes)
        return np.frombuffer(content, self.dtype).reshape(-1, self.shape[1])

    @cached_property
    def _scratch(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        new_rows = np.argsort(self._order)
        step = batch_rows(self.shape)
        for start in range(0, self.shape[0], step):
            batch = slice(start, start + step)
            for new_row, vector in zip(new_rows[batch].tolist(), self._source[batch], strict=True):
                file.seek(new_row * self._row_bytes)
                file.write(vector.tobytes())
        return file


def batch_rows(shape: Sequence[int]) -> int:
    """Choose how many rows to read at a time.

    Args:
        shape: The shape of the whole array.

    Returns:
        The number of rows that hold about BATCH_VALUES values, and at least one.
    """
    return max(1, BATCH_VALUES // max(1, math.prod(shape[1:])))
