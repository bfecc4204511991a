"""Exact top-k by inner product, in bounded memory. Equal scores rank by row."""

import numpy as np

_SCORES_AT_ONCE = 1 << 20
_QUERIES_AT_ONCE = 512


def top_k(queries: np.ndarray, gallery: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores and gallery rows of each query's best k, best first. A uint8 gallery holds packed signs."""
    k = min(k, len(gallery))
    parts = [_top_k(queries[i : i + _QUERIES_AT_ONCE], gallery, k) for i in range(0, len(queries), _QUERIES_AT_ONCE)]
    return np.concatenate([scores for scores, _ in parts]), np.concatenate([rows for _, rows in parts])


def as_floats(stored: np.ndarray, width: int) -> np.ndarray:
    if stored.dtype != np.uint8:
        return stored
    return np.unpackbits(stored, axis=1, count=width).astype(np.float32) * 2 - 1


def _top_k(queries: np.ndarray, gallery: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Only a score above a query's k-th best so far can matter, and soon hardly any is. So nothing large is sorted."""
    step = max(k, min(_SCORES_AT_ONCE // len(queries), 1 << 16))
    found: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    waiting = 0
    for start in range(0, len(gallery), step):
        block = queries @ as_floats(gallery[start : start + step], queries.shape[1]).T
        if start == 0:
            bar = np.nextafter(np.partition(block, -k, axis=1)[:, -k], -np.inf)
        query, column = np.divmod(np.flatnonzero(block > bar[:, None]), block.shape[1])
        found.append((query, block[query, column], column + start))
        waiting += len(query)
        if waiting >= k * len(queries) or start + step >= len(gallery):
            query, scores, rows = (np.concatenate(values) for values in zip(*found, strict=True))
            order = np.lexsort((rows, -scores, query))
            best = order[(query[order].searchsorted(np.arange(len(queries)))[:, None] + np.arange(k)).ravel()]
            found, waiting, bar = [(query[best], scores[best], rows[best])], 0, scores[best][k - 1 :: k]
    _, scores, rows = found[0]
    return scores.reshape(-1, k), rows.reshape(-1, k)
