"""Items on their way into a dataset: what every source is turned into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import pyarrow as pa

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
    """Each item has an image, any number of captions, any number of labels and the user's own columns."""

    image: Matrix
    """The images' vectors, item after item. An item that has no image has no row here."""
    text: Matrix
    """The captions' vectors, item after item. An item has as many rows here as `counts` says."""
    labels: Labels
    """Each item's classes."""
    ids: Sequence[str]
    """Each item's unique name."""
    splits: np.ndarray
    """Each item's split: "train", "val", "test" or "database". A source that has no splits gives empty strings."""
    extras: Mapping[str, Sequence[str | None] | pa.Array] = field(default_factory=dict)
    """Further columns to keep, with a value per item: strings, or an Arrow array of any type."""
    encoders: Mapping[str, Any] = field(default_factory=dict)
    """Per modality, what made its features. Copied into the manifest, and from there into models."""
    precisions: Mapping[str, str] = field(default_factory=dict)
    """Per modality, the precision in which its encoder ran."""
    notes: Sequence[str] = ()
    """What was decided on the user's behalf."""
    origins: Mapping[str, Where] = field(default_factory=dict)
    """Where each row of "image", "text" and "label" came from."""
    counts: Mapping[Modality, np.ndarray] = field(default_factory=dict)
    """Per modality, how many vectors each item has. A modality that is left out has one for each item."""
    split_from: Sequence[str] = ()
    """The fingerprints of the datasets that these items were stored in before."""

    def where(self, column: str) -> Where:
        """Locate the rows of a column for error messages.

        Args:
            column: "image", "text" or "label".

        Returns:
            A function from a row of that column to its place in the user's files.
        """
        return self.origins.get(column, lambda row: f"Row {row} of the {column} column")

    def vector_counts(self, modality: Modality) -> np.ndarray:
        """Count each item's vectors.

        Args:
            modality: Whose vectors to count.

        Returns:
            A count per item, which is 0 where the item lacks the modality.
        """
        return self.counts.get(modality, np.ones(len(self.ids), dtype=np.int64))


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """Choose the type in which features are stored.

    Args:
        dtype: The type in which they came.

    Returns:
        uint8 for booleans, the same type for those of one or two bytes, and float32 for all others.
    """
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return dtype.newbyteorder("=") if dtype.itemsize <= 2 else np.dtype(np.float32)


def stored_features(matrix: np.ndarray, where: Where) -> np.ndarray:
    """Convert feature rows to the type in which they are stored.

    Args:
        matrix: A vector a row.
        where: Locates a row, to name one that is not finite.

    Returns:
        The rows in their `stored_dtype`.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        stored = np.ascontiguousarray(matrix, stored_dtype(matrix.dtype))
    finite = np.isfinite(stored).all(axis=1)
    if not finite.all():
        raise UserError(f"{where(int(finite.argmin()))} holds NaN, infinity or a value too large for float32.")
    return stored
