"""The settings that all methods share, and how those left open follow the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from data_loaders.pairs import Modality

Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=16384)]


@dataclass(frozen=True)
class Shape:
    """What a method may know of the data before it trains."""

    dims: dict[Modality, int]
    classes: int
    multi_label: bool
    rows: int
    """Labelled training rows."""


class Settings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    scaling: Literal["auto", "none"] = "auto"
    """Whether features are rescaled from training statistics."""

    def for_data(self, shape: Shape) -> Self:
        """A copy with a value for each setting that was left to follow the data."""
        return self

    def _fill(self, **values: object) -> Self:
        return self.model_copy(update={name: value for name, value in values.items() if getattr(self, name) is None})


class GradientSettings(Settings, frozen=True):
    epochs: Annotated[int, Field(ge=1, le=100_000)] | None = None
    patience: Annotated[int, Field(ge=1)] | None = None
    """Stop after this many epochs without a better validation MAP."""
    batch_size: Annotated[int, Field(ge=2, le=16384)] | None = None
    """Over all workers."""
    lr: Annotated[float, Field(gt=0)] | None = None
    schedule: Literal["cosine", "constant"] = "cosine"
    momentum: Share = 0.9
    """Adam's first beta."""
    weight_decay: Weight = 0.0
    averaging: Weight = 0.0
    """Validate and keep a running average of the weights over about this many epochs. 0 keeps the latest."""
    precision: Literal["auto", "float32"] = "auto"
    """auto is bfloat16 on GPUs that have it."""

    def for_data(self, shape: Shape) -> Self:
        sized = self._fill(batch_size=128)
        sized = sized._fill(epochs=30, lr=2e-3 * math.sqrt(sized.batch_size / 128))
        return sized._fill(patience=max(5, sized.epochs // 2))
