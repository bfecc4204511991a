"""The settings that all methods share, and how those left open follow the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from data_loaders.datasets.items import Modality

Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Epochs = Annotated[int, Field(ge=1, le=100_000)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=16384)]

_LEAST_STEPS = 60


@dataclass(frozen=True)
class Shape:
    """What a method may know of the data before it trains."""

    dims: dict[Modality, int]
    classes: int
    multi_label: bool
    rows: int
    """Labelled training rows."""

    @property
    def sample_rows(self) -> int:
        """How many of them scaling and `Embedder.prepare` see."""
        return min(self.rows, 4096)


class Settings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    scaling: Literal["auto", "none"] = "auto"
    """Whether features are rescaled from training statistics."""

    def for_data(self, shape: Shape) -> Self:
        """A copy with a value for each setting that was left to follow the data."""
        return self

    def fill(self, **values: object) -> Self:
        """A copy with these values for those of the settings that are still open."""
        return self.model_copy(update={name: value for name, value in values.items() if getattr(self, name) is None})


class ClosedFormSettings(Settings, frozen=True):
    epochs: Epochs = 1
    """An epoch is one solve. Validation chooses among them, as for any method."""


class GradientSettings(Settings, frozen=True):
    epochs: Epochs | None = None
    patience: Annotated[int, Field(ge=1)] | None = None
    """Stop after this many epochs without a better validation MAP."""
    batch_size: Annotated[int, Field(ge=2, le=16384)] | None = None
    """Over all workers."""
    lr: Positive | None = None
    schedule: Literal["trapezoid", "constant"] = "trapezoid"
    """trapezoid rises for ten steps, holds until half-way, and then falls to 0."""
    adam_beta1: Fraction = 0.9
    adam_beta2: Fraction = 0.99
    weight_decay: Weight = 0.05
    averaging: Fraction = 0.15
    """Validate and keep a running average of the weights, over this share of the steps so far."""
    precision: Literal["auto", "float32"] = "auto"
    """auto is bfloat16 on GPUs that have it."""

    def for_data(self, shape: Shape) -> Self:
        """A larger batch than the data's usual one makes fewer steps, so both the rate and the epochs rise with it."""
        usual = min(max(128, 2 ** round(math.log2(shape.rows / 128))), 1024)
        batch = min(self.batch_size or usual, shape.rows)
        epochs = min(max(8, math.sqrt(shape.rows) / 3), 20) * max(1, math.sqrt(batch / usual))
        epochs = self.epochs or round(max(epochs, _LEAST_STEPS / math.ceil(shape.rows / batch)))
        lr = float(f"{min(2e-3 * math.sqrt(batch / 128), 8e-3):.3g}")
        return self.fill(batch_size=usual, epochs=epochs, lr=lr, patience=max(15, epochs // 2))


PLAIN_ADAM: dict[str, Any] = {
    "scaling": "none",
    "epochs": 500,
    "patience": 100,
    "batch_size": 100,
    "schedule": "constant",
    "adam_beta1": 0.5,
    "adam_beta2": 0.999,
    "weight_decay": 0.0,
    "averaging": 0.0,
}
"""How this field's papers train, where they say."""
