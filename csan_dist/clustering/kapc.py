"""One start of KAPC: the modalities guide each other ever more strongly, until they share one partition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from csan_dist.clustering.draw_and_merge import Partition, View

GUIDANCE = 0.006 * 2.0 ** np.arange(6)
"""The weight of the guide in each turn. A strong one from the start would freeze the first modality's partition."""
_SWEEPS_ALONE, _SWEEPS_A_TURN, _MOST_SWEEPS = 10, 3, 100
_MOST_VOTERS = 8
_ROUGHLY, _SETTLED = 0.02, 0.001
"""Shares of the images that may still move in a sweep."""


@dataclass(frozen=True)
class Start:
    clusters: np.ndarray
    objective: float
    """The share of the views' weighted information that the clusters keep."""


def balanced(views: Sequence[View]) -> dict[View, float]:
    """Weights that bring the information to one nat an image in all, and each view's half-way to the other's.

    A few tags hold several times the information of dense features, but are not that much better a guide.
    """
    total = sum(view.information**0.5 for view in views) / len(views[0].rows)
    return {view: view.information**-0.5 / total for view in views}


def kapc(weights: Mapping[View, float], k: int, seed: Sequence[int], stopped: Callable[[], bool] = bool) -> Start:
    """With one view, this is the plain sequential information bottleneck."""
    rng = np.random.default_rng(seed)
    clusters: np.ndarray = rng.permutation(len(next(iter(weights)).rows)) % k
    if len(weights) == 2:
        guiding, guided = (Partition({view: weight}, clusters, k) for view, weight in weights.items())
        guiding.settle(rng, _ROUGHLY, _SWEEPS_ALONE, stopped)
        for weight in GUIDANCE:
            guided.settle(rng, _ROUGHLY, _SWEEPS_A_TURN, stopped, guiding.as_guide(), weight)
            guiding, guided = guided, guiding
        clusters = guiding.clusters
    # Under still stronger guidance an image could only move in both partitions at once, so that is what it now does.
    return _settled(Partition(weights, clusters, k), rng, stopped)


def consensus(weights: Mapping[View, float], k: int, starts: Sequence[Start]) -> Start:
    """A further start, from the best one mended by where the others put each image. It mostly beats them all."""
    rng, starts = np.random.default_rng(0), sorted(starts, key=lambda start: -start.objective)[:_MOST_VOTERS]
    votes = np.zeros((len(starts[0].clusters), len(starts), k), np.float32)
    for voter, start in enumerate(starts):
        votes[np.arange(len(votes)), voter, start.clusters] = 1 / len(starts)
    voted = _settled(Partition({View(votes.reshape(len(votes), -1)): 1}, starts[0].clusters, k), rng)
    return _settled(Partition(weights, voted.clusters, k), rng)


def _settled(partition: Partition, rng: np.random.Generator, stopped: Callable[[], bool] = bool) -> Start:
    partition.settle(rng, _SETTLED, _MOST_SWEEPS, stopped)
    return Start(partition.clusters, partition.information() / len(partition.clusters))
