"""Runs an encoder's own torch module, in float32 or bfloat16, on the CPU or a GPU."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import torch

from csan_dist.encoders.engines import Inputs
from csan_dist.encoders.vectors import unit_rows

if TYPE_CHECKING:
    from csan_dist.encoders.pretrained.base import PretrainedEncoder

BATCH_ROWS = {"cpu": 16, "cuda": 128}
"""The items of a batch. A GPU needs more of them than a CPU to be kept busy."""


class TorchEngine:
    """An `Engine` that computes without gradients or dropout.

    Args:
        encoder: The module.
        bfloat16: Whether matrix products and convolutions are in bfloat16. Sums and normalisation stay in float32.
    """

    def __init__(self, encoder: PretrainedEncoder, *, bfloat16: bool = False) -> None:
        self._encoder, self._device, self._bfloat16 = encoder, encoder.device, bfloat16
        self.precision = "bfloat16" if bfloat16 else "float32"
        # On a CPU, bfloat16 convolutions round by the batch's size. One image is work enough for its cores.
        is_alone = bfloat16 and self._device.type == "cpu" and encoder.record["modality"] == "image"
        self.batch_rows = 1 if is_alone else BATCH_ROWS[self._device.type]

    def run(self, batches: Iterable[Inputs]) -> np.ndarray:
        """See `Engine.run`."""
        modes = {module: module.training for module in self._encoder.modules()}
        self._encoder.eval()
        try:
            with torch.no_grad(), torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
                # The vectors stay on a GPU until the end, so that it works while the next batch is prepared. A copy
                # lets go of the other tokens' states, of which a pooled vector may be only a view.
                vectors = [self._encoder.unscaled(self._sent(batch)).to(torch.float32, copy=True) for batch in batches]
        finally:
            for module, was_training in modes.items():
                module.training = was_training
        return unit_rows(torch.cat(vectors).cpu().numpy())

    def _sent(self, batch: Inputs) -> Inputs:
        if self._device.type == "cpu":
            return batch
        # Only a copy from pinned memory overlaps with the GPU's work.
        return {name: value.pin_memory().to(self._device, non_blocking=True) for name, value in batch.items()}
