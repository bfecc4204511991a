"""The one evaluator. It runs any protocol on the vectors' device, alone or with its queries shared among workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from csan_dist.evaluation import ranking, ties
from csan_dist.evaluation.protocols import DIRECTIONS, Directions, Protocol, Protocols, Rows
from csan_dist.evaluation.ranking import Relevance, Wanted
from csan_dist.evaluation.scores import PAPER_CUTOFF, RECALL_CUTOFFS, Curve, DirectionScores, Scores
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Role

Vectors = Callable[[Rows, Role], Tensor]
"""Gives the ranked vectors of some rows. Where roles do not matter, it should give the same tensor for both."""
Measures = dict[str, Tensor]
"""What `ranking.measure_block` yields, for all queries."""

_CURVE_POINTS = 40


class Evaluator:
    """Scores one model's vectors.

    Args:
        vectors: The model's vectors for any rows.
        queries: Which of each protocol's queries to measure. Worker r of n takes `slice(r, None, n)`.
        total: Sums a tensor over the workers that share the queries.
    """

    def __init__(
        self, vectors: Vectors, queries: slice = slice(None), total: Callable[[Tensor], Tensor] = lambda sums: sums
    ) -> None:
        self._vectors, self._queries, self._total = vectors, queries, total

    def mean_average_precision(self, directions: Directions) -> dict[str, float]:
        """MAP in each direction."""
        measured = self.measure(directions, Wanted(precision=True))
        return {name: float(self._mean(measures, "average_precision")) for name, measures in measured.items()}

    def mean_recall(self, directions: Directions) -> float:
        """The mean of recall at 1, 5 and 10 in both directions."""
        measured = self.measure(directions, Wanted(successes=RECALL_CUTOFFS))
        return fmean(float(self._mean(measures, "success_at").mean()) for measures in measured.values())

    def measure(self, directions: Directions, wanted: Wanted) -> dict[str, Measures]:
        """The wanted measures of each of this worker's queries, in each direction."""
        sides = [
            (self._vectors(protocol.queries.rows, "query"), self._vectors(protocol.gallery.rows, "gallery"))
            for protocol in directions.values()
        ]
        is_symmetric = len(sides) == 2 and sides[0][0] is sides[1][1] and sides[0][1] is sides[1][0]
        if is_symmetric and self._queries == slice(None):
            blocks: Sequence[ranking.Blocks] = ranking.distance_blocks_both_ways(*sides[0])
        else:
            blocks = [ranking.distance_blocks(queries[self._queries], gallery) for queries, gallery in sides]
        return {
            name: measure_all(its_blocks, self._relevance(protocol, gallery.device), wanted)
            for (name, protocol), its_blocks, (_, gallery) in zip(directions.items(), blocks, sides, strict=True)
        }

    def _relevance(self, protocol: Protocol, device: torch.device) -> Relevance:
        keys = protocol.queries.keys[self._queries], protocol.gallery.keys
        return Relevance(*(torch.tensor(np.array(side), dtype=torch.int64, device=device) for side in keys))

    def _mean(self, measures: Measures, name: str) -> Tensor:
        """Over the queries of all workers, leaving out those with nothing relevant."""
        values = measures[name][measures["relevant"] > 0]
        return self._total(values.sum(dim=0)) / self._total(values.new_tensor(len(values)))


def measure_all(blocks: ranking.Blocks, relevance: Relevance, wanted: Wanted) -> Measures:
    """Joins the measures of all blocks of queries."""
    parts = [part for rows, block in blocks for part in ranking.measure_block(block, rows, relevance, wanted)]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def check_cutoffs(cutoffs: Sequence[int]) -> list[int]:
    """The user's values of k, sorted and distinct. Anything but a positive whole number is refused."""
    for k in cutoffs:
        if not isinstance(k, Integral) or k < 1:
            raise UserError(f"k must be a whole number of at least 1, not {k}.")
    return sorted({int(k) for k in cutoffs})


def score_split(vectors: Vectors, protocols: Protocols, fingerprint: str, cutoffs: Sequence[int] = ()) -> Scores:
    """Every figure that a split's data allows.

    Args:
        vectors: The model's vectors for any rows.
        protocols: The split's.
        fingerprint: The dataset's.
        cutoffs: Values of k for MAP, besides 50.
    """
    evaluator, by_item, by_class = Evaluator(vectors), protocols.by_item(), protocols.by_class()
    figures: dict = {"unlabelled": protocols.unlabelled, "fingerprint": fingerprint, "samples": {}}
    details: dict[str, dict] = {name: {} for name in DIRECTIONS}
    if by_item:
        found = _Measured(evaluator, by_item, Wanted(successes=RECALL_CUTOFFS))
        for name in DIRECTIONS:
            recalls = found.values(name, "success_at").mean(axis=0).tolist()
            details[name]["pair_recall_at"] = dict(zip(RECALL_CUTOFFS, recalls, strict=True))
        figures |= {"gallery_size": found.gallery_size, "chance_recall": found.chance(_random_recall)}
        figures["samples"]["mean_recall"] = found.by_item("success_at", protocols.items)
    if by_class:
        cutoffs = check_cutoffs([PAPER_CUTOFF, *cutoffs])
        scopes = _scopes(max(len(protocol.gallery.keys) for protocol in by_class.values()))
        found = _Measured(evaluator, by_class, Wanted(precision=True, cutoffs=cutoffs, scopes=scopes))
        for name in DIRECTIONS:
            details[name] |= _class_details(found, name, protocols.classes, cutoffs, scopes)
            figures[f"map_{name}"] = found.values(name, "average_precision").mean()
            figures[f"map50_{name}"] = details[name]["map_at"][PAPER_CUTOFF]
        figures["map"] = fmean(figures[f"map_{name}"] for name in DIRECTIONS)
        figures |= {"gallery_size": found.gallery_size, "chance": found.chance(ties.random_average_precision)}
        figures["samples"]["map"] = found.by_item("average_precision", protocols.items)
        by_caption = protocols.by_class(each_caption=True)
        if any(protocol.queries.rows.each_caption for protocol in by_caption.values()):
            figures["map_by_caption"] = fmean(evaluator.mean_average_precision(by_caption).values())
    return Scores(**figures, **{name: DirectionScores(**values) for name, values in details.items()})


class _Measured:
    """The finished measures of both directions, without the queries that have nothing relevant."""

    def __init__(self, evaluator: Evaluator, directions: Directions, wanted: Wanted) -> None:
        self.directions = directions
        self._measures = {
            name: {key: values.cpu().numpy() for key, values in measures.items()}
            for name, measures in evaluator.measure(directions, wanted).items()
        }
        self.gallery_size = max(len(protocol.gallery.rows.items) for protocol in directions.values())

    def is_scored(self, direction: str) -> np.ndarray:
        return self._measures[direction]["relevant"] > 0

    def values(self, direction: str, measure: str) -> np.ndarray:
        return self._measures[direction][measure][self.is_scored(direction)]

    def chance(self, at_random: Callable[[Tensor, int], Tensor]) -> float:
        return fmean(
            float(at_random(torch.from_numpy(self.values(name, "relevant")).long(), len(protocol.gallery.keys)).mean())
            for name, protocol in self.directions.items()
        )

    def by_item(self, measure: str, items: np.ndarray) -> dict[int, float]:
        """Each querying item's part in the figure. A bootstrap resamples items, since captions are related."""
        parts, queries = np.zeros((2, items[-1] + 1))
        for name, protocol in self.directions.items():
            owners = protocol.queries.owners[self.is_scored(name)]
            np.add.at(parts, owners, self.values(name, measure).reshape(len(owners), -1).mean(axis=1) / len(owners))
            queries[owners] = 1
        querying = np.flatnonzero(queries)
        return dict(zip(querying.tolist(), parts[querying] * len(querying) / len(self.directions), strict=True))


def _random_recall(relevant: Tensor, gallery_size: int) -> Tensor:
    return torch.stack([ties.success_at(k, ties.whole_gallery(relevant, gallery_size)) for k in RECALL_CUTOFFS])


def _scopes(gallery_size: int) -> list[int]:
    """Depths for the curves: half spaced for a logarithmic axis, and half for a linear one."""
    spread = [space(1, gallery_size, _CURVE_POINTS // 2) for space in (np.geomspace, np.linspace)]
    return np.unique(np.concatenate(spread).round().astype(int)).tolist()


def _class_details(
    found: _Measured, direction: str, classes: Sequence[str], cutoffs: list[int], scopes: list[int]
) -> dict:
    protocol, hits = found.directions[direction], found.values(direction, "hits_at")
    codes = protocol.queries.keys[found.is_scored(direction)]
    rows, places = np.nonzero(codes >= 0)
    counts = np.bincount(codes[rows, places], minlength=len(classes))
    sums = np.bincount(codes[rows, places], found.values(direction, "average_precision")[rows], len(classes))
    present = np.flatnonzero(counts).tolist()
    return {
        "map_at": dict(zip(cutoffs, found.values(direction, "average_precision_at").mean(axis=0), strict=True)),
        "map_per_class": {classes[code]: sums[code] / counts[code] for code in present},
        "queries_per_class": {classes[code]: counts[code] for code in present},
        "curve": Curve(
            scope=scopes,
            precision=(hits.mean(axis=0) / np.minimum(scopes, len(protocol.gallery.keys))).tolist(),
            recall=(hits / found.values(direction, "relevant")[:, None]).mean(axis=0).tolist(),
        ),
    }
