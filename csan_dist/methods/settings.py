"""The settings that all methods share, and how those that are left open follow the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field

from csan_dist.evaluation.goals import Goal
from data_loaders.datasets.items import Modality

Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Epochs = Annotated[int, Field(ge=1, le=100_000)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=16384)]
Switch = Literal["on", "off"]

SAMPLE_ROWS = 4096
"""Scaling and heads are fitted on at most this many training rows. A kernel over them is solved in about a second."""

# The default schedule was chosen on validation rows. docs/training.md states its rules.
_STEPS_AN_EPOCH = 128
_SMALLEST_BATCH, _LARGEST_BATCH = 128, 1024
_FEWEST_EPOCHS, _MOST_EPOCHS = 8, 20
_FEWEST_STEPS = 60
_RATE_AT_SMALLEST_BATCH, _HIGHEST_RATE = 2e-3, 8e-3
_LEAST_PATIENCE = 15


@dataclass(frozen=True)
class Shape:
    """What a method may know of the data before it trains."""

    dims: dict[Modality, int]
    """The width of each modality's features."""
    classes: int
    """How many classes there are; 0 without labels."""
    multi_label: bool
    """Whether any row has several classes."""
    rows: int
    """The training rows; only the labelled ones if the method or its head needs labels."""
    goal: Goal = "class"
    """What the run is to be good at."""
    shares_space: bool = False
    """Whether image and text features can be compared as they are, like those of CLIP or SigLIP."""

    @property
    def sample_rows(self) -> int:
        """How many of the rows scaling, the head and `Embedder.prepare` see."""
        return min(self.rows, SAMPLE_ROWS)


class Settings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """The settings of every method. One whose value is None is still open, and follows the data."""

    scaling: Literal["auto", "centre", "none"] = "auto"
    """How features are rescaled from training statistics. `centre` keeps a space that both modalities share."""
    head: Literal["none", "posterior", "hubness", "combined"] | None = None
    """What turns the method's output into the ranked vector. `none` is the method's own ranking."""
    kernel: Switch = "on"
    """Whether the posterior head also uses its closed-form paths."""
    keep_untrained: Switch = "off"
    """Whether the plain features are kept in place of a model that does not beat them on validation."""

    def default_goal(self, *, has_labels: bool, shares_space: bool) -> Goal:
        """The goal of a run that names none.

        Args:
            has_labels: Whether the training rows have at least two classes.
            shares_space: As in `Shape`.
        """
        return "class" if has_labels else "pair"

    def for_goal(self, goal: Goal) -> Self:
        """A copy with a value for each open setting that decides which model is built."""
        return self.fill(head="none")

    def for_data(self, shape: Shape) -> Self:
        """A copy with a value for every open setting."""
        return self.for_goal(shape.goal)

    def fill(self, **values: object) -> Self:
        """A copy with these values for those of the settings that are still open."""
        return self.model_copy(update={name: value for name, value in values.items() if getattr(self, name) is None})


class ClosedFormSettings(Settings, frozen=True):
    """The settings of a method that is solved, not trained by gradients."""

    epochs: Epochs = 1
    """An epoch is one solve. Validation chooses among them, as for any method."""


class GradientSettings(Settings, frozen=True):
    """The settings of a method that AdamW trains."""

    epochs: Epochs | None = None
    patience: Annotated[int, Field(ge=1)] | None = None
    """Stop after this many epochs without a better validation score."""
    batch_size: Annotated[int, Field(ge=2, le=16384)] | None = None
    """The rows of one step, over all workers."""
    lr: Positive | None = None
    """The peak learning rate."""
    schedule: Literal["trapezoid", "constant"] = "trapezoid"
    """trapezoid rises for ten steps, holds until half-way, and then falls to 0."""
    adam_beta1: Fraction = 0.9
    adam_beta2: Fraction = 0.99
    weight_decay: Weight = 0.05
    averaging: Fraction = 0.15
    """Validate and keep a running average of the weights, over this share of the steps so far."""
    precision: Literal["auto", "float32"] = "auto"
    """auto is bfloat16 on GPUs that have it."""
    cuda_graphs: Switch = "off"
    """Whether a run on one GPU launches each step as one CUDA graph, and not kernel by kernel."""

    def for_data(self, shape: Shape) -> Self:
        """A larger batch than the data's usual one makes fewer steps, so both the rate and the epochs rise with it."""
        usual = min(max(_SMALLEST_BATCH, 2 ** round(math.log2(shape.rows / _STEPS_AN_EPOCH))), _LARGEST_BATCH)
        batch = min(self.batch_size or usual, shape.rows)
        epochs = min(max(_FEWEST_EPOCHS, math.sqrt(shape.rows) / 3), _MOST_EPOCHS) * max(1, math.sqrt(batch / usual))
        epochs = self.epochs or round(max(epochs, _FEWEST_STEPS / math.ceil(shape.rows / batch)))
        lr = float(f"{min(_RATE_AT_SMALLEST_BATCH * math.sqrt(batch / _SMALLEST_BATCH), _HIGHEST_RATE):.3g}")
        patience = max(_LEAST_PATIENCE, epochs // 2)
        return super().for_data(shape).fill(batch_size=usual, epochs=epochs, lr=lr, patience=patience)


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
