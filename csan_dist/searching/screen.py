"""Rules out nearly all of a gallery by reading a quarter of its bytes, and never rules out a true result.

Exact search is bound by the speed of memory. So the vectors are also held as 8-bit integers, whose products estimate
the scores. The rounding errors are known, and by the Cauchy-Schwarz inequality they bound how far an estimate can be
off. A row whose estimate lies more than twice that below the k-th best cannot be among the best k. The few rows that
are left are then scored with their real vectors.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numkong
import numpy as np

from csan_dist.searching.nearest import Ranked, top_k

_LARGEST_CODE = 127
_MOST_QUERIES = 64  # With more, a product of floats is no longer bound by memory, and the estimates would take much.
_LEAST_SHARE = 0.05  # If a filter leaves fewer of the rows, reading just those is quicker than the screen.
_FINE_BITS = 7  # A query is rounded twice, the second time this many bits finer, since one number may dwarf the rest.
_BYTES_AT_ONCE = 1 << 20  # While the codes are made, this many bytes of vectors stay in the processor's cache.
_ROWS_A_TASK = 12_500  # Some tenths of a millisecond, beside which handing a task to a thread costs little.
_EPSILON = float(np.finfo(np.float32).eps)
_ROUNDINGS = 4  # Making a code rounds in float32 this often, beside the one rounding for each dimension of a score.
_MOST_THREADS = 8  # Beyond a few cores, memory is no faster.


class Screen:
    """A gallery in 8 bits: a vector is nearly `centre + step * codes`, with a centre and a step for each dimension.

    Args:
        gallery: The float32 vectors.
    """

    def __init__(self, gallery: np.ndarray) -> None:
        low, high = gallery.min(axis=0), gallery.max(axis=0)
        self._gallery, centre = gallery, (low + high) / 2
        self._step = np.maximum(high - centre, centre - low) / _LARGEST_CODE
        self._extent = np.maximum(np.abs(low), np.abs(high))
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        self._codes = np.empty(gallery.shape, np.int8)
        self._longest_code = self._longest_error = 0.0
        divisor, rows = np.where(self._step > 0, self._step, 1), max(1, _BYTES_AT_ONCE // gallery[0].nbytes)
        for start in range(0, len(gallery), rows):
            precise = (gallery[start : start + rows] - centre) / divisor
            codes = np.rint(precise).clip(-_LARGEST_CODE, _LARGEST_CODE)
            self._codes[start : start + rows] = codes
            self._longest_code = max(self._longest_code, _longest(codes))
            self._longest_error = max(self._longest_error, _longest(precise - codes))

    def top_k(self, queries: np.ndarray, k: int, allowed: np.ndarray | None, items: np.ndarray) -> Ranked:
        """Gives what `nearest.top_k` gives for the gallery."""
        size = len(self._codes)
        if len(queries) > _MOST_QUERIES or (allowed is not None and np.count_nonzero(allowed) < _LEAST_SHARE * size):
            return top_k(queries, self._gallery, k, allowed, items)
        candidates = self.candidates(queries, k, allowed)
        if np.count_nonzero(candidates) > size:  # So many tie that one shared pass is the cheaper way.
            return top_k(queries, self._gallery, k, candidates, items)
        each = [
            top_k(query[None], self._gallery, k, its[None], items)
            for query, its in zip(queries, candidates, strict=True)
        ]
        return np.concatenate([scores for scores, _ in each]), np.concatenate([found for _, found in each])

    def candidates(self, queries: np.ndarray, k: int, allowed: np.ndarray | None) -> np.ndarray:
        """Finds the rows that may be among a query's best k.

        Args:
            queries: Vectors of shape (queries, width).
            k: The number of results for each query.
            allowed: Which rows may be found, as for `top_k`.

        Returns:
            Booleans of shape (queries, rows).
        """
        weights = queries.astype(np.float64) * self._step
        unit = np.abs(weights).max(axis=1, keepdims=True) / _LARGEST_CODE
        unit[unit == 0] = 1
        weights /= unit
        coarse = np.rint(weights)
        fine = np.rint((weights - coarse) * 2**_FINE_BITS)
        # In an estimate's units: the gallery's rounding, the query's, that of float32 sums, and the shift of `fine`.
        error = np.minimum(np.linalg.norm(weights, axis=1) * self._longest_error, np.abs(weights).sum(axis=1) / 2)
        error += np.linalg.norm(weights - coarse - fine / 2**_FINE_BITS, axis=1) * self._longest_code
        error += (
            _EPSILON * (queries.shape[1] + _ROUNDINGS) * (np.abs(queries) * self._extent).sum(axis=1) / unit[:, 0] + 1
        )

        estimates = self._estimates(np.concatenate([coarse, fine]).astype(np.int8))
        lowest = np.iinfo(np.int32).min
        eligible = estimates.copy() if allowed is None else np.where(allowed, estimates, lowest)
        place = max(0, len(self._codes) - k)
        eligible.partition(place, axis=1)
        cut = np.floor(eligible[:, place] - 2 * error).clip(min=lowest).astype(np.int32)
        is_candidate = estimates >= cut[:, None]
        return is_candidate if allowed is None else is_candidate & allowed

    def _estimates(self, terms: np.ndarray) -> np.ndarray:
        """Given all queries' coarse codes and then their fine ones. NumPy has no fast product of integers."""
        packed, count = numkong.dots_pack(terms, dtype="int8"), len(terms) // 2
        estimates = np.empty((count, len(self._codes)), np.int32)

        def estimate(start: int) -> None:
            rows = slice(start, start + _ROWS_A_TASK)
            products = np.asarray(numkong.dots_packed(self._codes[rows], packed)).T
            np.add(products[:count], products[count:] >> _FINE_BITS, out=estimates[:, rows])

        list(self._threads.map(estimate, range(0, len(self._codes), _ROWS_A_TASK)))
        return estimates


def _longest(rows: np.ndarray) -> float:
    return float(np.sqrt(np.einsum("ij,ij->i", rows, rows).max()))
