"""Brings features of any origin to one scale, from training rows alone."""

import torch
from torch import Tensor, nn

_MIXED_UNITS = 20.0
"""Columns whose spreads differ by this factor are taken to be in different units."""


class Scaler(nn.Module):
    """Common units; square roots of non-negative features; unit rows; centring; rows whose entries have RMS 0.5."""

    unit: Tensor
    takes_root: Tensor
    mean: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("unit", torch.ones(dim))
        self.register_buffer("takes_root", torch.zeros((), dtype=torch.bool))
        self.register_buffer("mean", torch.zeros(dim))
        self._roots = False  # Mirrors the buffer, since reading that would make the host wait for a GPU.
        self.register_load_state_dict_post_hook(Scaler._read_buffer)

    def fit(self, sample: Tensor) -> None:
        self.unit.copy_(_units(sample))
        self.takes_root.fill_(bool(sample.min() >= 0))
        self._read_buffer()
        self.mean.copy_(self._unit_rows(sample).mean(dim=0))

    def forward(self, features: Tensor) -> Tensor:
        return _normalise_(self._unit_rows(features).sub_(self.mean), 0.5 * len(self.mean) ** 0.5)

    def _unit_rows(self, features: Tensor) -> Tensor:
        rows = features / self.unit
        return _normalise_(rows.abs_().sqrt_().copysign_(features) if self._roots else rows, 1.0)

    def _read_buffer(self, *_: object) -> None:
        self._roots = bool(self.takes_root)


def _normalise_(rows: Tensor, length: float) -> Tensor:
    return rows.mul_(length / torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_min_(1e-6))


def _units(sample: Tensor) -> Tensor:
    """One unit for all columns, which keeps their relative weight, unless they plainly come in different units."""
    peak = torch.maximum(sample.max(), -sample.min()).clamp_min(1e-30)
    rows = sample[:: max(1, len(sample) // 512)] / peak
    # A rare tag has a small deviation but the same unit as a common one, so allow for how often a column is non-zero.
    density = rows.ne(0).sum(dim=0) / len(rows)
    spread = (rows - rows.mean(dim=0)).square_().mean(dim=0).div_(density).sqrt_()
    is_known = (density * len(rows) >= 10) & (spread > 1e-5 * rows.abs().amax(dim=0))
    if not is_known.any():
        return peak
    low, middle, high = spread[is_known].quantile(rows.new_tensor([0.1, 0.5, 1.0]))
    if max(high / middle, middle / low) < _MIXED_UNITS:
        return peak * middle
    return peak * torch.where(is_known, spread, torch.maximum(rows.abs().amax(dim=0), middle))
