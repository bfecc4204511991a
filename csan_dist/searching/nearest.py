"""Exact top-k by inner product, in bounded memory. Equal scores rank by row."""

import numpy as np

_SCORES_AT_ONCE = 1 << 20  # 4 MB of scores, which stay in the processor's cache.
_QUERIES_AT_ONCE = 512  # Enough for an efficient matrix product.
_MAX_BLOCK_ROWS = 1 << 16  # The first block is partly sorted, so it stays small even for a single query.


def top_k(queries: np.ndarray, gallery: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Finds the gallery rows with the highest inner product for each query.

    Args:
        queries: Vectors of shape (queries, width).
        gallery: The stored vectors, as `as_floats` takes them.
        k: The number of results for each query. There are fewer if the gallery is smaller.

    Returns:
        The scores and the gallery's rows, each of shape (queries, k), best first.
    """
    k = min(k, len(gallery))
    parts = [_top_k(queries[i : i + _QUERIES_AT_ONCE], gallery, k) for i in range(0, len(queries), _QUERIES_AT_ONCE)]
    return np.concatenate([scores for scores, _ in parts]), np.concatenate([rows for _, rows in parts])


def as_floats(stored: np.ndarray, width: int) -> np.ndarray:
    """Stored vectors as float32 rows.

    Args:
        stored: Either float32 rows, or uint8 rows of packed bits, which stand for -1 and +1.
        width: The number of dimensions of a vector.
    """
    if stored.dtype != np.uint8:
        return stored
    return np.unpackbits(stored, axis=1, count=width).astype(np.float32) * 2 - 1


def _top_k(queries: np.ndarray, gallery: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Goes through the gallery in blocks, keeping only the scores above each query's k-th best so far.

    After the first block hardly any score is, so nothing large is ever sorted.
    """
    step = max(k, min(_SCORES_AT_ONCE // len(queries), _MAX_BLOCK_ROWS))
    candidates: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    unsorted = 0
    for start in range(0, len(gallery), step):
        block = queries @ as_floats(gallery[start : start + step], queries.shape[1]).T
        if start == 0:
            threshold = np.nextafter(np.partition(block, -k, axis=1)[:, -k], -np.inf)
        query, column = np.divmod(np.flatnonzero(block > threshold[:, None]), block.shape[1])
        candidates.append((query, block[query, column], column + start))
        unsorted += len(query)
        if unsorted >= k * len(queries) or start + step >= len(gallery):
            query, scores, rows = (np.concatenate(values) for values in zip(*candidates, strict=True))
            order = np.lexsort((rows, -scores, query))
            best = order[(query[order].searchsorted(np.arange(len(queries)))[:, None] + np.arange(k)).ravel()]
            candidates, unsorted = [(query[best], scores[best], rows[best])], 0
            threshold = scores[best][k - 1 :: k]
    _, scores, rows = candidates[0]
    return scores.reshape(-1, k), rows.reshape(-1, k)
