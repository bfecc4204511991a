"""Ranks a gallery by inner product and scores each query, exactly under ties and in bounded memory.

No ranking is ever built. A query's scores are sorted on their own, and binary search then tells how many items, and
how many relevant ones, lie ahead of or level with a score. Each measure is its mean over all orders of tied items.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Literal

import numpy as np

from data_loaders.datasets.labels import NO_CLASS

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""All inner products of (queries, gallery), as a new array with a row per query."""

_SCORES_AT_ONCE = 1 << 24
_RELEVANT_AT_ONCE = 1 << 16
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


@dataclass(frozen=True)
class QueryScores:
    """A row per query; where there are columns, one per cut-off. AP is NaN for a query with nothing relevant."""

    relevant: np.ndarray
    average_precision: np.ndarray
    average_precision_at: np.ndarray
    hits_within: np.ndarray
    """Relevant items in the top k, for each scope."""
    pair_ahead: np.ndarray
    pair_tied: np.ndarray

    def pair_recall(self, k: int) -> float:
        """How often the query's own paired item is in the top k."""
        return float(np.clip((k - self.pair_ahead) / self.pair_tied, 0, 1).mean())


@dataclass(frozen=True)
class _Ties:
    """For each probed score: the items, and the relevant items, strictly ahead of it and level with it."""

    ahead: np.ndarray
    tied: np.ndarray
    relevant_ahead: np.ndarray
    relevant_tied: np.ndarray

    def __getitem__(self, index: np.ndarray | tuple[slice, slice | int]) -> _Ties:
        return _Ties(*(getattr(self, field.name)[index] for field in fields(self)))


def score_queries(
    queries: np.ndarray,
    gallery: np.ndarray,
    query_codes: np.ndarray,
    gallery_codes: np.ndarray,
    *,
    cutoffs: Sequence[int] = (),
    scopes: Sequence[int] = (),
    pairs: np.ndarray | None = None,
    product: Product = np.inner,
) -> QueryScores:
    """An item is relevant when it shares a class (`Labels.codes`). `pairs` gives each query's own gallery row."""
    size = len(gallery)
    depths = np.array([min(depth, size) for depth in (*cutoffs, *scopes)], dtype=np.int64)
    pairs = np.zeros(len(queries), dtype=np.int64) if pairs is None else pairs
    harmonic = _harmonic_numbers(size)
    relevant_to = _relevance(gallery_codes)

    parts, found, pending = [], [], 0
    for rows, block in _distances(queries, gallery, product):
        relevants = [row[relevant_to(codes.tobytes())] for row, codes in zip(block, query_codes[rows], strict=True)]
        own = np.take_along_axis(block, pairs[rows, None], axis=1)
        block.sort(axis=1)
        for distances, relevant, marks in zip(block, relevants, np.hstack([block[:, depths - 1], own]), strict=True):
            relevant.sort()
            probes = np.concatenate([relevant, marks])
            found.append([among.searchsorted(probes, side) for among in (distances, relevant) for side in _SIDES])
            pending += len(probes)
            if pending >= _RELEVANT_AT_ONCE:
                parts.append(_measure(found, depths, len(cutoffs), harmonic))
                found, pending = [], 0
    if found:
        parts.append(_measure(found, depths, len(cutoffs), harmonic))
    return QueryScores(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(QueryScores)))


def shared_products(images: np.ndarray, texts: np.ndarray) -> tuple[Product, Product]:
    """For image queries on texts and the reverse, each good for one use. Scores that fit at once are computed once."""
    if len(images) * len(texts) > _SCORES_AT_ONCE:
        return np.inner, np.inner
    forward = np.inner(-images, texts)
    # In strips, which stay in the cache.
    backward = np.empty(forward.shape[::-1], forward.dtype)
    for start in range(0, len(forward), 128):
        backward[:, start : start + 128] = forward[start : start + 128].T
    return (lambda *_: forward), (lambda *_: backward)


def chance_precision(relevant: np.ndarray, size: int) -> np.ndarray:
    """The AP of a random ranking of `size` items, for each count of relevant ones."""
    return _precision_sum(np.zeros_like(relevant), size, 0, relevant, _harmonic_numbers(size)) / relevant


def _distances(queries: np.ndarray, gallery: np.ndarray, product: Product) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of queries and their negated scores, so that ascending order is best first."""
    # A matrix product may round one vector differently in different columns. Score it once, and copies tie exactly.
    copies, originals = _copies(gallery)
    step = max(1, _SCORES_AT_ONCE // len(gallery))
    for start in range(0, len(queries), step):
        block = product(-queries[start : start + step], gallery)
        block[:, copies] = block[:, originals]
        yield slice(start, start + step), block


def _copies(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that equal an earlier row, and those earlier rows."""
    # Only rows whose bits have the same sum can be equal. Doubling drops the sign bit, in which 0 and -0 differ.
    sums = 2 * np.ascontiguousarray(vectors).view(np.uint32).sum(axis=1, dtype=np.uint32)
    _, groups, sizes = np.unique(sums, return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(sizes[groups] > 1)
    first: dict[bytes, int] = {}
    originals = np.array(
        [first.setdefault(hashlib.sha1(vectors[row] + 0).digest(), row) for row in suspects.tolist()], dtype=np.int64
    )
    return suspects[originals != suspects], originals[originals != suspects]


def _relevance(gallery_codes: np.ndarray) -> Callable[[bytes], np.ndarray]:
    """Looks up the gallery rows that share a class with a query, by the bytes of the query's codes."""
    order = np.argsort(gallery_codes, axis=None, kind="stable")
    sorted_codes, rows = gallery_codes.ravel()[order], order // gallery_codes.shape[1]

    @lru_cache(maxsize=max(16, _SCORES_AT_ONCE // len(gallery_codes)))
    def relevant_to(query_codes: bytes) -> np.ndarray:
        shares = np.zeros(len(gallery_codes), dtype=bool)
        for code in np.frombuffer(query_codes, dtype=np.int32):
            if code != NO_CLASS:
                shares[rows[slice(*sorted_codes.searchsorted(np.array([code, code + 1], sorted_codes.dtype)))]] = True
        return np.flatnonzero(shares)

    return relevant_to


def _measure(found: list[list[np.ndarray]], depths: np.ndarray, cutoffs: int, harmonic: np.ndarray) -> QueryScores:
    """Turns the search results of some queries (relevant items, then depths, then the pair) into their scores."""
    left, right, relevant_left, relevant_right = (np.concatenate(side) for side in zip(*found, strict=True))
    probed = _Ties(left, right - left, relevant_left, relevant_right - relevant_left)
    lengths = np.array([len(sides[0]) for sides in found])
    extra = len(depths) + 1
    counts = lengths - extra
    extra_positions = lengths.cumsum()[:, None] - np.arange(extra, 0, -1)
    is_item = np.ones(len(left), dtype=bool)
    is_item[extra_positions] = False
    items, marks = probed[is_item], probed[extra_positions]
    query_of_item = np.repeat(np.arange(len(found)), counts)

    precision = _precision_sum(items.ahead, items.tied, items.relevant_ahead, items.relevant_tied, harmonic)
    precision /= items.relevant_tied
    divisor = np.where(counts > 0, counts, np.nan)
    at_cutoffs = np.empty((len(found), cutoffs))
    for column, k in enumerate(depths[:cutoffs]):
        boundary = marks[:, column]
        settled = np.bincount(query_of_item, precision * (items.ahead < boundary.ahead[query_of_item]), len(found))
        at_cutoffs[:, column] = _precision_at(k, settled, boundary, harmonic)
    at_cutoffs[counts == 0] = np.nan
    scoped = marks[:, cutoffs:-1]
    return QueryScores(
        relevant=counts,
        average_precision=np.bincount(query_of_item, precision, len(found)) / divisor,
        average_precision_at=at_cutoffs,
        hits_within=scoped.relevant_ahead + scoped.relevant_tied * (depths[cutoffs:] - scoped.ahead) / scoped.tied,
        pair_ahead=marks.ahead[:, -1],
        pair_tied=marks.tied[:, -1],
    )


def _precision_sum(
    ahead: np.ndarray, places: np.ndarray | int, hits_ahead: np.ndarray | int, hits: np.ndarray, harmonic: np.ndarray
) -> np.ndarray:
    """The mean sum of precisions of `hits` relevant items dropped at random into `places` ranks after `ahead`.

    Place j is a hit with chance hits/places, and then has (j - 1) * slope other hits of the tie before it on average.
    """
    slope = (hits - 1) / np.maximum(places - 1, 1)
    reciprocal_ranks = harmonic[ahead + places] - harmonic[ahead]
    return hits / places * (slope * places + (hits_ahead + 1 - slope * (ahead + 1)) * reciprocal_ranks)


def _precision_at(k: int, settled: np.ndarray, boundary: _Ties, harmonic: np.ndarray) -> np.ndarray:
    """AP@k, given the precisions summed ahead of the tie that holds rank k.

    It divides by the hits in the top k, so average over how many of that tie's relevant items make the cut.
    """
    places, tied, relevant = (values[:, None] for values in (k - boundary.ahead, boundary.tied, boundary.relevant_tied))
    hits = np.arange(np.minimum(places, relevant).max() + 1)
    log_factorial = _log_factorials(int(tied.max()))

    def log_choose(n: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        within = np.clip(chosen, 0, n)
        return np.where(within == chosen, log_factorial[n] - log_factorial[within] - log_factorial[n - within], -np.inf)

    chance = np.exp(log_choose(relevant, hits) + log_choose(tied - relevant, places - hits) - log_choose(tied, places))
    hits_ahead = boundary.relevant_ahead[:, None]
    total = settled[:, None] + _precision_sum(boundary.ahead[:, None], places, hits_ahead, hits, harmonic)
    return (chance * total / np.maximum(hits_ahead + hits, 1)).sum(axis=1) / chance.sum(axis=1)


def _harmonic_numbers(n: int) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(1 / np.arange(1, n + 1))])


def _log_factorials(n: int) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(np.log(np.arange(1, n + 1)))])
