"""The sequential information bottleneck on one modality, guided by the other's partition.

Rows are distributions p(Y|x) of equal weight, or all zero if the modality says nothing of an image. For a partition T
and a guide K, all in nats and summed over the n rows, a sweep raises

    n I(T;Y) + weight x the Dirichlet-multinomial log-likelihood of K given T.

Each row in turn is drawn from its cluster and merged where that costs least (Eq. 6). An exact cost takes a logarithm
for each feature, so a matrix product first bounds all costs from below, and only clusters that can win are tried.
"""

import math
from collections.abc import Callable, Mapping

import numba
import numpy as np
from scipy.special import xlogy

NO_GUIDE = -1
SMOOTHING = 0.1
"""The Dirichlet prior's count for each of the guide's clusters."""
_LEAST_GAIN = 1e-7
"""A move must gain more than rounding can, or equal rows would move for ever."""
# A block is large enough for a fast matrix product, and small enough that its bounds do not go stale.
_ROWS_AT_ONCE = 128
# These keep divisions and logarithms finite for a feature that is zero in every row.
_MIN_TOTAL, _MIN_TANGENT, _MIN_LOG_ARGUMENT = 1e-30, 1e-12, 1e-300
# A float64 has 52 bits of mantissa. Subtracting the bits of sqrt(1/2) centres the mantissa on 1.
_MANTISSA_BITS = 52
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD

_compiled = numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


class View:
    """One modality's rows, and what is known of them before any clustering.

    Args:
        rows: A distribution for each image, or zeros for an image that lacks the modality.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self.present = rows.any(axis=1)
        totals = rows.sum(axis=0, dtype=np.float64)
        self.unclustered = float(xlogy(totals, totals / max(1, self.present.sum())).sum())
        self.information = max(0.0, _xlogx_of_all(rows) - self.unclustered)
        """n I(X;Y): what a cluster for each row would keep."""
        self.tangent = (np.einsum("ij,ij->j", rows, rows) / (2 * totals + _MIN_TOTAL) + _MIN_TANGENT).astype(np.float32)
        """Half of each feature's typical value: where the bound on a cost is tight."""


class Partition:
    """k clusters that keep the information of one view, or the weighted sum of that of several.

    Args:
        weights: The views, with their weights.
        clusters: Each row's first cluster. It is copied.
        k: The number of clusters.
    """

    def __init__(self, weights: Mapping[View, float], clusters: np.ndarray, k: int) -> None:
        self.clusters = clusters.astype(np.int64)
        # Scaling a view's rows scales its information, so the views can stand side by side as one.
        self._views = [(view, np.float32(weight)) for view, weight in weights.items()]
        self._sums = np.hstack([_cluster_sums(view.rows, weight, self.clusters, k) for view, weight in self._views])
        self._tangent = np.concatenate([weight * view.tangent for view, weight in self._views])
        self._row_masses = np.column_stack([float(weight) * view.present for view, weight in self._views])
        self._masses = np.column_stack([np.bincount(self.clusters, masses, k) for masses in self._row_masses.T])
        self._sizes = np.bincount(self.clusters, minlength=k)
        self._sums_xlogx = xlogy(self._sums, self._sums).sum(axis=1)

    def information(self) -> float:
        """The information that the clusters keep, n I(T;Y), in nats."""
        unclustered = sum(float(weight) * view.unclustered for view, weight in self._views)
        return float(self._sums_xlogx.sum() - xlogy(self._masses, self._masses).sum() - unclustered)

    def as_guide(self) -> np.ndarray:
        """Each row's cluster, or NO_GUIDE for a row that lacks the modality and so cannot guide another partition."""
        return np.where(self._row_masses.any(axis=1), self.clusters, NO_GUIDE)

    def settle(
        self,
        rng: np.random.Generator,
        share: float,
        most_sweeps: int,
        stopped: Callable[[], bool],
        guide: np.ndarray | None = None,
        weight: float = 0.0,
    ) -> None:
        """Sweep until few rows move.

        Args:
            rng: Gives the order of each sweep.
            share: Sweeping stops once no more than this share of the rows moves.
            most_sweeps: It also stops after this many sweeps.
            stopped: Asked before each sweep whether to give up.
            guide: Another partition of the rows, from `as_guide`.
            weight: How much agreeing with the guide counts.
        """
        rows = len(self.clusters)
        for _ in range(most_sweeps):
            if stopped() or self.sweep(rng.permutation(rows), guide, weight)[0] <= share * rows:
                return

    def sweep(self, order: np.ndarray, guide: np.ndarray | None = None, weight: float = 0.0) -> tuple[int, float]:
        """Draw and merge these rows in turn.

        The bounds are those of the start of a block of rows. So a sweep may put off a move, but each one that it makes
        is a gain, and a sweep with none proves that no single move gains.

        Args:
            order: The rows, in the order in which they are drawn.
            guide: Another partition of the rows, from `as_guide`.
            weight: How much agreeing with the guide counts.

        Returns:
            How many rows moved, and the objective's gain as their costs give it.
        """
        guide = np.full(len(self.clusters), NO_GUIDE) if guide is None else guide
        counts = self._counts(guide)
        state = (self.clusters, self._sizes, self._masses, self._sums, self._sums_xlogx, counts, counts.sum(axis=1))
        moved, gain = 0, 0.0
        for block in np.array_split(order, math.ceil(len(order) / _ROWS_AT_ONCE)):
            rows = np.hstack([share * view.rows[block] for view, share in self._views])
            bounds = self._upper_bounds(rows)
            in_block, gained = _draw_and_merge(block, rows, self._row_masses, bounds, guide, weight, *state)
            moved, gain = moved + in_block, gain + gained
        return moved, gain

    def _upper_bounds(self, rows: np.ndarray) -> np.ndarray:
        """Bound how much sum(S log S) grows when a row a joins each cluster's sum S.

        It grows by the integral of 1 + log(S + u) from 0 to a, and the logarithm lies below its tangent at S + c.
        """
        inverse = 1 / (self._sums.astype(np.float32) + self._tangent)
        linear = 1 - np.log(inverse) - self._tangent * inverse
        return rows @ linear.T + 0.5 * (np.square(rows) @ inverse.T)

    def _counts(self, guide: np.ndarray) -> np.ndarray:
        k, guided = len(self._sums), guide != NO_GUIDE
        return np.bincount(self.clusters[guided] * k + guide[guided], minlength=k * k).reshape(k, k)


@_compiled
def _draw_and_merge(
    block: np.ndarray,
    rows: np.ndarray,
    row_masses: np.ndarray,
    bounds: np.ndarray,
    guide: np.ndarray,
    weight: float,
    clusters: np.ndarray,
    sizes: np.ndarray,
    masses: np.ndarray,
    sums: np.ndarray,
    sums_xlogx: np.ndarray,
    counts: np.ndarray,
    guided: np.ndarray,
) -> tuple[int, float]:
    """Costs leave out the row's own entropy, which is the same for every cluster."""
    k, moved, gain = len(sums), 0, 0.0
    cheap, least = np.empty(k), np.empty(k)
    for place, x in enumerate(block):
        row, mass, home, vote = rows[place], row_masses[x], clusters[x], guide[x]
        if sizes[home] == 1:
            continue  # There are always k clusters.
        for t in range(k):
            is_home = t == home
            cheap[t] = 0.0
            for view in range(len(mass)):
                without = masses[t, view] - mass[view] * is_home
                cheap[t] += _xlogx(without + mass[view]) - _xlogx(without)
            if vote != NO_GUIDE:
                share = (counts[t, vote] - is_home + SMOOTHING) / (guided[t] - is_home + k * SMOOTHING)
                cheap[t] -= weight * _log(share)
            least[t] = cheap[t] - bounds[place, t]
        home_without = _xlogx_of_sum(sums[home], row, -1.0)
        staying = cheap[home] - (sums_xlogx[home] - home_without)
        best, best_cost, best_with = home, staying - _LEAST_GAIN, 0.0
        least[home] = np.inf
        while least.min() < best_cost:
            t = int(least.argmin())
            least[t] = np.inf
            joined = _xlogx_of_sum(sums[t], row, 1.0)
            cost = cheap[t] - (joined - sums_xlogx[t])
            if cost < best_cost:
                best, best_cost, best_with = t, cost, joined
        if best == home:
            continue
        for t, sign in ((home, -1), (best, 1)):
            for y in range(len(row)):
                sums[t, y] = max(sums[t, y] + sign * np.float64(row[y]), 0.0)
            sizes[t] += sign
            masses[t] += sign * mass
            if vote != NO_GUIDE:
                counts[t, vote] += sign
                guided[t] += sign
        clusters[x], sums_xlogx[home], sums_xlogx[best] = best, home_without, best_with
        moved, gain = moved + 1, gain + staying - best_cost
    return moved, gain


@_compiled
def _cluster_sums(rows: np.ndarray, weight: np.float32, clusters: np.ndarray, k: int) -> np.ndarray:
    sums = np.zeros((k, rows.shape[1]))
    for x, t in enumerate(clusters):
        for y in range(rows.shape[1]):
            sums[t, y] += weight * rows[x, y]
    return sums


@_compiled
def _xlogx_of_all(rows: np.ndarray) -> float:
    result = 0.0
    for row in rows:
        for y in range(len(row)):
            result += _xlogx(np.float64(row[y]))
    return result


@_compiled
def _xlogx_of_sum(total: np.ndarray, row: np.ndarray, sign: float) -> float:
    result = 0.0
    for y in range(len(row)):
        result += _xlogx(total[y] + sign * row[y])
    return result


@_compiled
def _xlogx(x: float) -> float:
    x = max(x, _MIN_LOG_ARGUMENT)
    return x * _log(x)


@_compiled
def _log(x: float) -> float:
    """The logarithm within 1e-12, by arithmetic alone. A loop that calls the system's own cannot be vectorised."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    z = (mantissa - 1) / (mantissa + 1)
    s = z * z
    series = 1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * (1 / 11 + s * (1 / 13))))))
    return float(np.int32(exponent) * math.log(2) + 2 * z * series)
