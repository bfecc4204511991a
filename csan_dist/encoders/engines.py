"""An engine runs a pretrained model on prepared batches, in some precision."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np
    import torch

Inputs = Mapping[str, "torch.Tensor"]
"""A batch as tensors, which an encoder's `prepare` makes and its `forward` takes."""


class Engine(Protocol):
    """What computes the vectors."""

    precision: str
    """The type of number in its matrix products: "float32", "bfloat16" or "int8"."""
    batch_rows: int
    """The most items that a batch should hold."""

    def run(self, batches: Iterable[Inputs]) -> np.ndarray:
        """Encodes batches, which are drawn only as they are needed.

        Args:
            batches: What the encoder's `prepare` made.

        Returns:
            A float32 row of unit length for each item, in order.
        """
