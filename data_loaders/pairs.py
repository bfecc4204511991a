"""Paired rows on their way into a dataset: what every source is turned into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from data_loaders.labels import Labels

Modality = Literal["image", "text"]
MODALITIES: tuple[Modality, Modality] = ("image", "text")


class Matrix(Protocol):
    """Feature rows that are read a slice at a time, so that they need not fit in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Pairs:
    image: Matrix
    text: Matrix
    labels: Labels
    ids: Sequence[str]
    splits: np.ndarray
    """"train", "val" or "test" for each row."""
    extras: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    """Further text columns to keep, such as `caption` and `path`."""
    encoders: Mapping[str, Any] = field(default_factory=dict)
    """Per modality, what made its features. Copied into the manifest, and from there into models."""
    notes: Sequence[str] = ()
    """What was decided on the user's behalf."""
