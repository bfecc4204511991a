"""A named array in a user's file: what every reader yields, and what layouts are described over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from data_loaders.common.errors import UserError, first_line


class Array:
    """Reads as a `Matrix`. `data` is anything with a shape, a dtype and row slices, and is not read until asked."""

    def __init__(self, path: Path, key: str, data: Any, lines: Sequence[int] = ()) -> None:
        self.path = path
        self.key = key
        self.data = data
        self._lines = lines

    def __str__(self) -> str:
        return f"{self.path}:{self.key}" if self.key else str(self.path)

    def __getitem__(self, rows: slice) -> np.ndarray:
        with reading(self):
            return np.asarray(self.data[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.data.dtype)

    @property
    def brief(self) -> str:
        """Its name without the folder."""
        return str(self).replace(str(self.path), self.path.name, 1)

    def describe(self) -> str:
        return f"{self.brief} ({' x '.join(map(str, self.shape))})"

    def where(self, row: int) -> str:
        return f"{self.path}, line {self._lines[row]}" if self._lines else f"{self}, row {row} (from 0)"

    def features(self) -> Array:
        """Read as a vector a row."""
        if self.dtype.kind not in "biuf":
            hint = " For raw images and captions, use `csan extract`." if self.dtype.kind in "OSU" else ""
            raise UserError(f"{self} should hold feature vectors, and does not hold real numbers.{hint}")
        if len(self.shape) != 2 or 0 in self.shape:
            raise UserError(f"{self} should hold a feature vector a row, and has the shape {self.shape}.")
        return self

    def column(self, role: str) -> Array | None:
        """Read as the "label", "id", "split" or "classes" column; None if it has no such part."""
        return self

    def values(self) -> np.ndarray:
        """All of it, with (N, 1) and (1, N) as (N,)."""
        values = self[:]
        return values.ravel() if values.ndim == 2 and 1 in values.shape else values


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Wraps a library's parser. They report bad bytes with many types, from IndexError to zlib.error."""
    try:
        yield
    except (UserError, MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = first_line(error).rstrip(".") or "it ends early"
        raise UserError(f"{source} is cut off, damaged or not what its name says: {cause}.") from None
