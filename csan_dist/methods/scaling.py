"""Brings features of any origin to one scale, from training rows alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Scaler(nn.Module):
    """Square roots of non-negative features, unit rows, then centring and unit mean variance."""

    takes_root: Tensor
    mean: Tensor
    gain: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("takes_root", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("gain", torch.ones(dim))

    def fit(self, sample: Tensor) -> None:
        self.takes_root.fill_(float((sample >= 0).all()))
        rows = self._unit_rows(sample)
        self.mean.copy_(rows.mean(dim=0))
        self.gain.fill_(1 / float((rows - self.mean).square().mean().sqrt().clamp_min(1e-12)))

    def forward(self, features: Tensor) -> Tensor:
        return (self._unit_rows(features) - self.mean) * self.gain

    def _unit_rows(self, features: Tensor) -> Tensor:
        return F.normalize(torch.where(self.takes_root > 0, features.abs().sqrt().copysign(features), features))
