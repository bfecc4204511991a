"""Rules out nearly all of a gallery by reading a quarter of its bytes, and never rules out a true result.

Exact search is bound by the speed of memory. So the vectors are also held as 8-bit integers, whose products estimate
the scores. The rounding errors are known, and by the Cauchy-Schwarz inequality they bound how far an estimate can be
off. A row whose estimate lies more than twice that below the k-th best cannot be among the best k. The few rows that
are left are then scored with their real vectors.
"""

from collections.abc import Iterator

import numkong
import numpy as np

from csan_dist.searching.nearest import THREADS, Ranked, in_threads, top_k, top_k_of, wanted_rows

LEAST_BYTES = 8 << 20
"""Fewer bytes of vectors stay in the processor's cache, where a screen saves nothing."""
_LARGEST_CODE = 127
_MOST_QUERIES = 64  # With more, a product of floats is no longer bound by memory, and the estimates would take much.
_MOST_CANDIDATES = 0.5  # If ties leave more than this share of the rows, one pass over all is the cheaper way.
_FINE_BITS = 7  # A query is rounded twice, the second time this many bits finer, since one number may dwarf the rest.
_BYTES_AT_ONCE = 1 << 20  # While the codes are made, this many bytes of vectors stay in the processor's cache.
_ROWS_AT_ONCE = 4096  # Their codes and products stay in the processor's cache.
_EPSILON = float(np.finfo(np.float32).eps)
_ROUNDINGS = 4  # Making a code rounds in float32 this often, beside the one rounding for each dimension of a score.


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
        rows = wanted_rows(allowed)
        if len(queries) > _MOST_QUERIES or (rows is not None and len(rows) * queries[0].nbytes <= LEAST_BYTES):
            return top_k(queries, self._gallery, k, allowed, items)
        eligible = allowed if rows is None or allowed is None else allowed[:, rows]
        candidates = self.candidates(queries, k, eligible, rows)
        if np.count_nonzero(candidates) > _MOST_CANDIDATES * len(self._codes):
            return top_k(queries, self._gallery, k, allowed, items)
        each = [np.flatnonzero(its) if rows is None else rows[its] for its in candidates]
        ranked = [top_k_of(query[None], self._gallery, k, its, items) for query, its in zip(queries, each, strict=True)]
        return np.concatenate([scores for scores, _ in ranked]), np.concatenate([found for _, found in ranked])

    def candidates(
        self, queries: np.ndarray, k: int, allowed: np.ndarray | None, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Finds the rows that may be among a query's best k.

        Args:
            queries: Vectors of shape (queries, width).
            k: The number of results for each query.
            allowed: Which of the rows may be found, as for `top_k`.
            rows: The rows to look at, if not all.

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

        estimates = self._estimates(np.concatenate([coarse, fine]).astype(np.int8), rows)
        lowest = np.iinfo(np.int32).min
        eligible = estimates.copy() if allowed is None else np.where(allowed, estimates, lowest)
        place = max(0, estimates.shape[1] - k)
        eligible.partition(place, axis=1)
        cut = np.floor(eligible[:, place] - 2 * error).clip(min=lowest).astype(np.int32)
        is_candidate = estimates >= cut[:, None]
        return is_candidate if allowed is None else is_candidate & allowed

    def _estimates(self, terms: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        """Given all queries' coarse codes and then their fine ones. NumPy has no fast product of integers."""
        packed, count = numkong.dots_pack(terms, dtype="int8"), len(terms) // 2
        size = len(self._codes if rows is None else rows)
        estimates = np.empty((count, size), np.int32)

        def estimate(starts: Iterator[int]) -> None:
            for start in starts:
                part = slice(start, start + _ROWS_AT_ONCE)
                codes = self._codes[part] if rows is None else self._codes.take(rows[part], axis=0)
                products = np.asarray(numkong.dots_packed(codes, packed)).T
                np.add(products[:count], products[count:] >> _FINE_BITS, out=estimates[:, part])

        # The threads draw from one iterator, so that one whose core is busy with other work holds nobody up.
        in_threads(estimate, [iter(range(0, size, _ROWS_AT_ONCE))] * THREADS)
        return estimates


def _longest(rows: np.ndarray) -> float:
    return float(np.sqrt(np.einsum("ij,ij->i", rows, rows).max()))
