"""Brings features of any origin to one scale, from training rows alone."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.heads.closed_forms import leading_subspace

NARROW_COLUMNS = 8
"""Up to this width, a row's length is too large a part of what it says to be thrown away."""

_SHARED_CENTRING = 0.5
"""The share of its mean that each modality of a shared space loses. The mean is partly the gap between the modalities,
and partly what the training items are about. Taking all of it costs recall, most of all on other kinds of item."""
_ENTRY_SIZE = 0.5
"""The root mean square of a scaled entry."""
_LARGEST_ENTRY = 10.0
"""Standardised entries are cut off here, so that one stray value cannot swamp a step's gradient."""
_MIXED_UNITS = 20.0
"""Columns whose spreads differ by this factor are taken to be in different units."""
_ROWS_FOR_UNITS = 512
_LEAST_VALUES = 10
"""Fewer non-zero values say too little of a column's scale."""
_DIRECTION_COMPONENTS = 16
_TELLING_LENGTH = 0.15
"""Lengths are kept if the target explains this share of what the direction leaves of their variance."""
_OUTLIER_GAP = 100.0
"""No measurement leaves a factor this large empty above the bulk of its values. Fill values such as -9999 do."""


class Scaler(nn.Module):
    """Scales one modality, in one of two ways that `fit` chooses between.

    Usually only a row's direction matters. Then the columns get a common unit, non-negative features get their square
    root, and rows are brought to unit length, centred, and brought to one length again. Where a row's length matters,
    each column is standardised instead.

    Args:
        dim: The features' width.
    """

    keeps_length: Tensor
    unit: Tensor
    """What each column is divided by."""
    takes_root: Tensor
    mean: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("keeps_length", torch.tensor(False))
        self.register_buffer("unit", torch.ones(dim))
        self.register_buffer("takes_root", torch.tensor(False))
        self.register_buffer("mean", torch.zeros(dim))
        self._copy_flags()
        self.register_load_state_dict_post_hook(Scaler._copy_flags)

    def fit(self, sample: Tensor, target: Tensor) -> None:
        """Fits the scaling.

        Args:
            sample: Training rows of shape (rows, dim).
            target: What the rows are to predict, a row for each: their classes, or else their pairs' lengths.
        """
        self.unit.copy_(_units(sample))
        self.takes_root.fill_(bool(sample.min() >= 0))
        rows = sample / self.unit
        self.keeps_length.fill_(rows.shape[1] <= NARROW_COLUMNS or length_signal(rows, target) > _TELLING_LENGTH)
        self._copy_flags()
        if self._keeps_length:
            spread = rows.std(dim=0, correction=0)
            self.unit.mul_(torch.where(spread > 1e-5 * rows.abs().amax(dim=0), spread, 1) / _ENTRY_SIZE)
            self.mean.copy_((sample / self.unit).mean(dim=0))
        else:
            self.mean.copy_(self._unit_rows(sample).mean(dim=0))

    def fit_centre(self, sample: Tensor) -> None:
        """Fits only the centring, which keeps the two modalities of a shared space comparable."""
        self.unit.fill_(sample.abs().max().clamp_min(1e-30))
        self.mean.copy_(_SHARED_CENTRING * self._unit_rows(sample).mean(dim=0))

    def forward(self, features: Tensor) -> Tensor:
        if self._keeps_length:
            return (features / self.unit).sub_(self.mean).clamp_(-_LARGEST_ENTRY, _LARGEST_ENTRY)
        return _set_length_(self._unit_rows(features).sub_(self.mean), _ENTRY_SIZE * len(self.mean) ** 0.5)

    def _unit_rows(self, features: Tensor) -> Tensor:
        rows = (features / self.unit).nan_to_num_()  # A division that overflows must spoil no more than its own row.
        return _set_length_(rows.abs_().sqrt_().mul_(features.sign()) if self._takes_root else rows, 1.0)

    def _copy_flags(self, *_: object) -> None:
        """Reading a buffer at each step would make the host wait for a GPU."""
        self._takes_root, self._keeps_length = bool(self.takes_root), bool(self.keeps_length)


def log_lengths(rows: Tensor) -> Tensor:
    """The logarithm of each row's length, as a column. An all-zero row counts as a very short one."""
    lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True, dtype=torch.float64)
    return (lengths / lengths.mean().clamp_min(1e-300)).clamp_min(1e-3).log()


def length_signal(rows: Tensor, target: Tensor) -> float:
    """How much the rows' lengths say of the target that their directions do not, from about 0 to 1.

    This is an adjusted partial R^2: of the variance of the lengths that the main directions leave unexplained, the
    share that the target explains.
    """
    lengths, directions = log_lengths(rows).cpu(), F.normalize(rows)
    if lengths.std() < 1e-3:  # The rows were normalised, and what is left is rounding.
        return 0.0
    directions -= directions.mean(dim=0)
    components = min(_DIRECTION_COMPONENTS, rows.shape[1], max(1, len(rows) // _LEAST_VALUES))
    known = F.pad(directions @ leading_subspace(directions, components), (0, 1), value=1.0).double().cpu()

    def unexplained(inputs: Tensor) -> float:
        fit = torch.linalg.lstsq(inputs, lengths, driver="gelsd")
        freedom = len(inputs) - int(fit.rank)
        return float((lengths - inputs @ fit.solution).square().sum()) / freedom if freedom > 0 else torch.inf

    before, after = unexplained(known), unexplained(torch.cat([known, target.double().cpu()], dim=1))
    return 1 - after / before if 0 < before < torch.inf else 0.0


def find_outlier(sample: Tensor) -> tuple[int, int] | None:
    """The row and column of a value that is no measurement, such as a fill value for missing data, if there is one.

    It lies far above the bulk of its column with nothing between. A heavy tail has no such gap. A column of too few
    values is held against the others instead.
    """
    sizes = sample.abs()
    peaks = sizes.amax(dim=0)
    # Sorting is slow, so only columns whose peak is far above their geometric mean are looked at.
    counts = sizes.sign().sum(dim=0)
    typical = (sizes.log().nan_to_num_(neginf=0).sum(dim=0) / counts.clamp_min(1)).exp()
    is_known = counts >= _LEAST_VALUES
    suspects = (is_known & (peaks > _OUTLIER_GAP**0.5 * typical)).nonzero()[:, 0]
    if (has_gap := _have_gaps(sizes[:, suspects].T.cpu().numpy())).any():
        column = int(suspects[has_gap.argmax()])
        return int(sizes[:, column].argmax()), column
    if (rare := peaks * ~is_known).max() > _OUTLIER_GAP**2 * (peaks * is_known).max() > 0:
        return int(sizes[:, rare.argmax()].argmax()), int(rare.argmax())
    return None


def _have_gaps(sizes: np.ndarray) -> np.ndarray:
    """For each row, whether the upper half of its non-zero values has a gap. NumPy sorts far faster than torch."""
    ascending = np.sort(np.ascontiguousarray(sizes), axis=1)
    middle = sizes.shape[1] - (np.count_nonzero(ascending, axis=1) + 1) // 2
    is_gap = ascending[:, 1:] / _OUTLIER_GAP > ascending[:, :-1]
    return np.asarray((is_gap & (np.arange(sizes.shape[1] - 1) >= middle[:, None])).any(axis=1))


def _set_length_(rows: Tensor, length: float) -> Tensor:
    return rows.mul_(length / torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_min_(1e-6))


def _units(sample: Tensor) -> Tensor:
    """One unit for all columns, which keeps their relative weight, unless they plainly come in different units."""
    peak = torch.maximum(sample.max(), -sample.min()).clamp_min(1e-30)
    rows = sample[:: max(1, len(sample) // _ROWS_FOR_UNITS)] / peak
    # A rare tag has a small deviation but the same unit as a common one, so allow for how often a column is non-zero.
    density = rows.ne(0).sum(dim=0) / len(rows)
    spread = (rows - rows.mean(dim=0)).square_().mean(dim=0).div_(density).sqrt_()
    is_known = (density * len(rows) >= _LEAST_VALUES) & (spread > 1e-5 * rows.abs().amax(dim=0))
    if not is_known.any():
        return peak
    low, middle, high = spread[is_known].quantile(rows.new_tensor([0.1, 0.5, 1.0]))
    if max(high / middle, middle / low) < _MIXED_UNITS:
        return peak * middle
    return peak * torch.where(is_known, spread, torch.maximum(rows.abs().amax(dim=0), middle))
