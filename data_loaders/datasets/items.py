"""Paired rows on their way into a dataset: what every source is turned into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.labels import Labels

Modality = Literal["image", "text"]
MODALITIES: tuple[Modality, Modality] = ("image", "text")
Role = Literal["query", "gallery"]
OTHER: dict[Modality, Modality] = {"image": "text", "text": "image"}

Where = Callable[[int], str]
"""Names the file, array and row that a row's value came from."""


class Matrix(Protocol):
    """Feature rows that are read a slice at a time, so that they need not fit in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Items:
    image: Matrix
    text: Matrix
    labels: Labels
    ids: Sequence[str]
    splits: np.ndarray
    """"train", "val" or "test" for each row. A source that has no splits gives empty strings."""
    extras: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    """Further text columns to keep, such as `caption` and `path`."""
    encoders: Mapping[str, Any] = field(default_factory=dict)
    """Per modality, what made its features. Copied into the manifest, and from there into models."""
    notes: Sequence[str] = ()
    """What was decided on the user's behalf."""
    origins: Mapping[str, Where] = field(default_factory=dict)
    """For "image", "text" and "label", where each row came from."""

    def where(self, column: str) -> Where:
        return self.origins.get(column, lambda row: f"Row {row} of the {column} column")


def stored_features(matrix: np.ndarray, where: Where) -> np.ndarray:
    """The rows in their own precision, up to float32, and all finite."""
    if matrix.dtype == bool:
        return np.ascontiguousarray(matrix, dtype=np.uint8)
    with np.errstate(over="ignore"):
        stored = np.ascontiguousarray(matrix, matrix.dtype.newbyteorder("=") if matrix.itemsize <= 2 else np.float32)
    finite = np.isfinite(stored).all(axis=1)
    if not finite.all():
        raise UserError(f"{where(int(finite.argmin()))} holds NaN, infinity or a value too large for float32.")
    return stored
