"""Ranks a gallery by inner product and measures each query: on the device, in bounded memory, exact under ties.

No ranking of items is ever built. Each query's scores are sorted on their own, and binary search then tells how many
items, and how many relevant ones, lie ahead of a score or level with it. `ties.py` turns those counts into measures.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from csan_dist.evaluation import ties
from csan_dist.evaluation.ties import Ties

SCORES_AT_ONCE = 1 << 24
"""64 MB of float32: large enough for the matrix product to reach its full rate."""
RELEVANT_AT_ONCE = 1 << 18
"""Each relevant item takes a dozen 8-byte temporaries, which at this size stay near the processor's cache."""
_GPU_RELEVANT_AT_ONCE = 1 << 22
"""A GPU would finish such small parts sooner than the host can launch their kernels. This size takes 400 MB."""
_TRANSPOSED_ROWS_AT_ONCE = 128
"""A transpose in strips of this many rows stays in the cache, and takes a third of the time."""

Blocks = Iterator[tuple[slice, Tensor]]
"""Runs of queries, each with its negated scores for the whole gallery, so that ascending order is best first."""


class Relevance:
    """A gallery item is relevant to a query if they share a key: a class, or the item that both belong to.

    Args:
        query_keys: Integers of shape (queries, most keys a row), padded with -1.
        gallery_keys: The same for the gallery.
    """

    def __init__(self, query_keys: Tensor, gallery_keys: Tensor) -> None:
        self._gallery_size = len(gallery_keys)
        sorted_keys, order = gallery_keys.flatten().sort(stable=True)
        self._rows_by_key = order // gallery_keys.shape[1]
        query_keys = query_keys.contiguous()
        self._starts = torch.searchsorted(sorted_keys, query_keys)
        self._sizes = (torch.searchsorted(sorted_keys, query_keys, right=True) - self._starts) * (query_keys >= 0)
        self._largest_key = _largest(self._sizes)
        self.most = min(_largest(self._sizes.sum(dim=1)), self._gallery_size)
        """No query has more relevant items than this."""

    def sorted_distances(self, distances: Tensor, queries: slice) -> Tensor:
        """Of these queries' `distances` to the gallery, those to relevant items: ascending, padded with infinity."""
        starts, sizes = self._starts[queries], self._sizes[queries]
        if sizes.shape[1] == 1:
            rows, is_member = self._members(starts, sizes)
            return sort_rows(distances.gather(1, rows).masked_fill_(~is_member, torch.inf))
        # With several keys, an item may share more than one with the query, and must still count once.
        is_relevant = distances.new_zeros((len(distances), self._gallery_size + 1), dtype=torch.bool)
        for start, size in zip(starts.split(1, dim=1), sizes.split(1, dim=1), strict=True):
            rows, is_member = self._members(start, size)
            is_relevant.scatter_(1, rows.masked_fill_(~is_member, self._gallery_size), True)
        return sort_rows(distances.masked_fill(~is_relevant[:, :-1], torch.inf))[:, : self.most].contiguous()

    def _members(self, starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """The gallery rows that hold one key of each query, padded to one length, and which are not padding."""
        places = torch.arange(self._largest_key, device=sizes.device)
        return self._rows_by_key[(starts + places).clamp_max_(len(self._rows_by_key) - 1)], places < sizes


def _largest(counts: Tensor) -> int:
    """At least 1, also where a worker has no queries."""
    return max(1, int(counts.max())) if counts.numel() else 1


def distance_blocks(queries: Tensor, gallery: Tensor) -> Blocks:
    """All negated inner products, a bounded block of queries at a time."""
    duplicates = _duplicates(gallery)
    step = max(1, SCORES_AT_ONCE // len(gallery))
    # A worker may have no queries. It gets one empty block, and so takes part in the same sums as the others.
    for start in range(0, max(1, len(queries)), step):
        rows = slice(start, min(start + step, len(queries)))
        yield rows, _tie_duplicates(-queries[rows] @ gallery.T, *duplicates)


def distance_blocks_both_ways(first: Tensor, second: Tensor) -> tuple[Blocks, Blocks]:
    """`distance_blocks` of each set against the other. Where all scores fit at once, one product serves both."""
    if len(first) * len(second) > SCORES_AT_ONCE:
        return distance_blocks(first, second), distance_blocks(second, first)
    forward, backward = -first @ second.T, first.new_empty(len(second), len(first))
    strip = _TRANSPOSED_ROWS_AT_ONCE if first.is_cpu else len(first)
    for source, target in zip(forward.split(strip), backward.split(strip, dim=1), strict=True):
        target.copy_(source.T)
    return (
        iter([(slice(0, len(first)), _tie_duplicates(forward, *_duplicates(second)))]),
        iter([(slice(0, len(second)), _tie_duplicates(backward, *_duplicates(first)))]),
    )


def without_self(blocks: Blocks) -> Blocks:
    """For a set that queries itself: each query's own row goes last, and counts as not relevant."""
    for rows, block in blocks:
        block.diagonal(rows.start).fill_(torch.inf)
        yield rows, block


@dataclass(frozen=True)
class Wanted:
    """Which measures to take of each query."""

    precision: bool = False
    """Average precision over the whole ranking, which takes a sort. Needed for `cutoffs` and `scopes`."""
    cutoffs: Sequence[int] = ()
    """Each k at which to take average precision in the top k."""
    scopes: Sequence[int] = ()
    """Each k at which to count the relevant items in the top k."""
    successes: Sequence[int] = ()
    """Each k at which to ask whether the top k holds any relevant item."""


def measure_block(
    distances: Tensor, queries: slice, relevance: Relevance, wanted: Wanted
) -> Iterator[dict[str, Tensor]]:
    """Measures a block of queries, in parts.

    Args:
        distances: One of `distance_blocks`. It is sorted in place if `wanted.precision` is set.
        queries: Which queries those are.
        relevance: What is relevant to each of all the queries.
        wanted: The measures to take.

    Yields:
        Float64 tensors with a row for each query. `relevant` counts its relevant items; where there are none, the
        other values mean nothing. As wanted, there are also `average_precision`, and with a column for each k,
        `average_precision_at`, `hits_at` and `success_at`.
    """
    harmonic = ties.harmonic_numbers(distances.shape[1], distances.device)
    start = queries.start
    at_once = RELEVANT_AT_ONCE if distances.is_cpu else _GPU_RELEVANT_AT_ONCE
    for part in distances.split(max(1, at_once // relevance.most)):
        relevant = relevance.sorted_distances(part, slice(start, start + len(part)))
        start += len(part)
        measures = {"relevant": relevant.isfinite().sum(dim=1).double()}
        if wanted.successes:
            best = _tie_of_best(part, relevant)
            measures["success_at"] = torch.stack([ties.success_at(k, best) for k in wanted.successes], dim=1)
        if wanted.precision:
            measures |= _precision_measures(sort_rows(part), relevant, wanted, harmonic)
        yield measures


def sort_rows(matrix: Tensor) -> Tensor:
    """Sorts each row in place. On a CPU, NumPy does that on the same memory in a tenth of torch's time."""
    if matrix.is_cpu:
        matrix.numpy().sort(axis=1)
        return matrix
    return matrix.copy_(matrix.sort(dim=1).values)


def _tie_of_best(distances: Tensor, relevant: Tensor) -> Ties:
    """The tie of each query's best relevant item. One count is quicker than a sort."""
    best = relevant[:, :1]
    # Signs sum to (behind - ahead) and their sizes to (behind + ahead). Float sums are several times as quick as
    # torch's sums of booleans, and exact in float32 up to 16 million.
    signs = (distances - best).sign_()
    exact = torch.float32 if distances.shape[1] <= 1 << 24 else torch.float64
    balance, untied = signs.sum(dim=1, dtype=exact).long(), signs.abs_().sum(dim=1, dtype=exact).long()
    ahead = (untied - balance) // 2
    return Ties(ahead, distances.shape[1] - untied, torch.zeros_like(ahead), (relevant == best).sum(dim=1))


def _precision_measures(ranked: Tensor, relevant: Tensor, wanted: Wanted, harmonic: Tensor) -> dict[str, Tensor]:
    is_relevant = relevant.isfinite()
    items = _locate(relevant, ranked, relevant)
    precisions = torch.where(is_relevant, ties.precision_sum(items, harmonic) / items.relevant_tied, 0)
    measures = {"average_precision": precisions.sum(dim=1) / is_relevant.sum(dim=1)}

    def tie_at(depths: Sequence[int]) -> tuple[Tensor, Ties]:
        ranks = torch.tensor([min(depth, ranked.shape[1]) for depth in depths], device=ranked.device)
        return ranks, _locate(ranked[:, ranks - 1].contiguous(), ranked, relevant)

    if wanted.cutoffs:
        ranks, boundaries = tie_at(wanted.cutoffs)
        columns = []
        for column, k in enumerate(ranks.tolist()):
            boundary = boundaries[:, column]
            precision_ahead = (precisions * (items.ahead < boundary.ahead[:, None])).sum(dim=1)
            columns.append(ties.average_precision_at(k, precision_ahead, boundary, harmonic))
        measures["average_precision_at"] = torch.stack(columns, dim=1)
    if wanted.scopes:
        ranks, tie = tie_at(wanted.scopes)
        measures["hits_at"] = tie.relevant_ahead + tie.relevant_tied * (ranks - tie.ahead).double() / tie.tied
    return measures


def _locate(probes: Tensor, ranked: Tensor, relevant: Tensor) -> Ties:
    """Where each of the `probes` stands among its query's sorted distances, and among the relevant ones."""
    ahead, relevant_ahead = (torch.searchsorted(among, probes) for among in (ranked, relevant))
    through, relevant_through = (torch.searchsorted(among, probes, right=True) for among in (ranked, relevant))
    return Ties(ahead, through - ahead, relevant_ahead, relevant_through - relevant_ahead)


def _duplicates(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The rows that equal an earlier row, and those earlier rows."""
    # Comparing whole rows is slow, and only rows with the same extremes can be equal.
    _, group, sizes = (vectors.amax(dim=1) - vectors.amin(dim=1)).unique(return_inverse=True, return_counts=True)
    suspects = (sizes[group] > 1).nonzero()[:, 0]
    if not len(suspects):
        return suspects, suspects
    kind = vectors[suspects].unique(dim=0, return_inverse=True)[1]
    originals = torch.zeros_like(suspects).scatter_reduce_(0, kind, suspects, "amin", include_self=False)[kind]
    return suspects[originals != suspects], originals[originals != suspects]


def _tie_duplicates(distances: Tensor, copies: Tensor, originals: Tensor) -> Tensor:
    """A matrix product may round one vector differently in different columns, and equal vectors must tie exactly."""
    return distances.index_copy_(1, copies, distances.index_select(1, originals))
