"""Exact top-k by inner product, in bounded memory."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Task = TypeVar("Task")
Result = TypeVar("Result")

NO_ITEM = -1
"""Stands where there is no item: for a removed vector, and after the last result if there are fewer than k."""

THREADS = min(os.cpu_count() or 1, 8)
"""For work that is bound by memory, which beyond a few cores is no faster."""

Ranked = tuple[np.ndarray, np.ndarray]
"""Scores and items, each of shape (queries, k), best first."""

_SCORES_AT_ONCE = 1 << 20  # 4 MB of scores, which stay in the processor's cache.
_QUERIES_AT_ONCE = 512  # Enough for an efficient matrix product.
_MAX_BLOCK_ROWS = 1 << 16  # The first block is partly sorted, so it stays small even for a single query.
_FEW_QUERIES = 6  # Up to this many, products of a matrix and a vector beat one product of matrices.
_PIECE_BYTES = 400_000  # A piece of the gallery that stays in one core's cache.
_LEAST_PIECES_A_THREAD = 8  # Fewer take less time than starting a thread does.
_MOST_GATHERED_SHARE = 0.33  # Picking rows out costs about three times what reading them in order does.


def top_k(
    queries: np.ndarray,
    gallery: np.ndarray,
    k: int,
    allowed: np.ndarray | None = None,
    items: np.ndarray | None = None,
) -> Ranked:
    """Finds the gallery rows with the highest inner product for each query.

    Args:
        queries: Vectors of shape (queries, width).
        gallery: The stored vectors, as `as_floats` takes them.
        k: The number of results for each query. There are fewer if the gallery is smaller.
        allowed: Which rows may be found, as booleans of shape (queries, rows), or (1, rows) for all queries alike.
        items: Each row's item. By default that is the row's own number.

    Returns:
        The scores and the items. Equal scores rank by item.
    """
    k, rows = min(k, len(gallery)), wanted_rows(allowed)
    if rows is not None and allowed is not None:
        allowed, items = None if len(allowed) == 1 else allowed[:, rows], rows if items is None else items[rows]
    parts = []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        some = slice(start, start + _QUERIES_AT_ONCE)
        theirs = allowed if allowed is None or len(allowed) == 1 else allowed[some]
        parts.append(_top_k(queries[some], gallery, k, rows, theirs, items))
    return np.concatenate([scores for scores, _ in parts]), np.concatenate([found for _, found in parts])


def top_k_of(queries: np.ndarray, gallery: np.ndarray, k: int, rows: np.ndarray, items: np.ndarray) -> Ranked:
    """As `top_k`, for a few queries that may find only these rows."""
    return _top_k(queries, gallery, min(k, len(gallery)), rows, None, items[rows])


def wanted_rows(allowed: np.ndarray | None) -> np.ndarray | None:
    """The rows that any query may find, if those are so few that picking them out beats reading all."""
    if allowed is None:
        return None
    is_wanted = allowed[0] if len(allowed) == 1 else allowed.any(axis=0)
    return np.flatnonzero(is_wanted) if np.count_nonzero(is_wanted) <= _MOST_GATHERED_SHARE * is_wanted.size else None


def in_threads(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Does each task in a thread of its own. The threads are new each time, since those of a pool die in a fork."""
    with ThreadPoolExecutor(len(tasks)) as pool:
        others = pool.map(work, tasks[1:])
        return [work(tasks[0]), *others]


def best_of(parts: list[Ranked], k: int) -> Ranked:
    """Merges the results that the same queries had in several galleries."""
    if len(parts) == 1:
        return parts[0]
    scores, items = (np.hstack(values) for values in zip(*parts, strict=True))
    order = np.lexsort((items, -scores))[:, :k]
    return np.take_along_axis(scores, order, axis=1), np.take_along_axis(items, order, axis=1)


def as_floats(stored: np.ndarray, width: int) -> np.ndarray:
    """Stored vectors as float32 rows.

    Args:
        stored: Either float32 rows, or uint8 rows of packed bits, which stand for -1 and +1.
        width: The number of dimensions of a vector.
    """
    if stored.dtype != np.uint8:
        return stored
    return np.unpackbits(stored, axis=1, count=width).astype(np.float32) * 2 - 1


def _top_k(
    queries: np.ndarray,
    gallery: np.ndarray,
    k: int,
    rows: np.ndarray | None,
    allowed: np.ndarray | None,
    items: np.ndarray | None,
) -> Ranked:
    """Goes through the gallery, or its `rows`, in blocks, keeping only scores that reach each query's k-th best so far.

    After the first block hardly any score does, so nothing large is ever sorted.
    """
    count, size = len(queries), len(gallery if rows is None else rows)
    step = max(k, min(_SCORES_AT_ONCE // count, _MAX_BLOCK_ROWS))
    candidates = [(np.arange(count).repeat(k), np.full(count * k, -np.inf, np.float32), np.full(count * k, NO_ITEM))]
    threshold, unsorted = np.full(count, -np.inf, np.float32), 0
    for start in range(0, size, step):
        part = slice(start, start + step)
        block = _scores(queries, gallery[part]) if rows is None else _gathered_scores(queries, gallery, rows[part])
        if start == 0 and block.shape[1] > k:
            eligible = block if allowed is None else np.where(allowed[:, part], block, -np.inf)
            threshold = np.partition(eligible, -k, axis=1)[:, -k]
        is_candidate = block >= threshold[:, None]
        if allowed is not None:
            is_candidate &= allowed[:, part]
        query, column = np.divmod(np.flatnonzero(is_candidate), block.shape[1])
        candidates.append((query, block[query, column], column + start if items is None else items[part][column]))
        unsorted += len(query)
        if unsorted >= k * count or start + step >= size:
            query, scores, found = (np.concatenate(values) for values in zip(*candidates, strict=True))
            order = np.lexsort((found, -scores, query))
            best = order[(query[order].searchsorted(np.arange(count))[:, None] + np.arange(k)).ravel()]
            candidates, unsorted = [(query[best], scores[best], found[best])], 0
            threshold = scores[best][k - 1 :: k]
    _, scores, found = candidates[0]
    return scores.reshape(count, k), found.reshape(count, k)


def _scores(queries: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """A matrix product first rearranges the gallery, which for a few queries takes longer than multiplying does.

    So those take the gallery in pieces, each of which all queries then find in the cache.
    """
    (count, width), step = queries.shape, _piece_rows(queries)
    gallery, pieces = as_floats(stored, width), len(stored) // step
    if not 1 < count <= _FEW_QUERIES or pieces < _LEAST_PIECES_A_THREAD * THREADS:
        return queries @ gallery.T
    shares = np.array_split(gallery[: pieces * step].reshape(pieces, 1, step, width), THREADS)
    products = in_threads(lambda share: (share @ queries[:, :, None]).swapaxes(0, 1).reshape(count, -1), shares)
    return np.hstack([*products, np.matmul(gallery[pieces * step :], queries[:, :, None])[..., 0]])


def _piece_rows(queries: np.ndarray) -> int:
    return max(1, _PIECE_BYTES // queries[0].nbytes)


def _gathered_scores(queries: np.ndarray, gallery: np.ndarray, rows: np.ndarray) -> np.ndarray:
    step = _piece_rows(queries)

    def scores_of(some: np.ndarray) -> np.ndarray:
        pieces = (gallery.take(some[start : start + step], axis=0) for start in range(0, len(some), step))
        return np.hstack([_scores(queries, piece) for piece in pieces])

    if len(rows) < _LEAST_PIECES_A_THREAD * THREADS * step:
        return scores_of(rows)
    return np.hstack(in_threads(scores_of, np.array_split(rows, THREADS)))
