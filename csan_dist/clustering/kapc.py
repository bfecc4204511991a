"""One start of KAPC: the modalities guide each other ever more strongly, until they share one partition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from csan_dist.clustering.draw_and_merge import Partition, View

GUIDANCE = 0.006 * 2.0 ** np.arange(6)
"""The weight of the guide in each turn. A strong one from the start would freeze the first modality's partition."""
# The early partitions only have to guide, so they get few sweeps. The last one has room to converge.
_MAX_SWEEPS_ALONE, _MAX_SWEEPS_A_TURN, _MAX_FINAL_SWEEPS = 10, 3, 100
# The consensus has k columns for each start that votes, so only as many vote as a default run has.
_MAX_VOTERS = 8
_ROUGH_TOLERANCE, _FINAL_TOLERANCE = 0.02, 0.001
"""Sweeping stops once no more than this share of the images moves in a sweep."""


@dataclass(frozen=True)
class Start:
    """The result of one start."""

    clusters: np.ndarray
    """Each image's cluster, from 0."""
    objective: float
    """The share of the views' weighted information that the clusters keep."""


def balanced(views: Sequence[View]) -> dict[View, float]:
    """Weight each view by the inverse square root of its information.

    A few tags hold several times the information of dense features, but are not that much better a guide.

    Args:
        views: One or two views of the same images.

    Returns:
        Each view's weight, scaled so that the weighted information is one nat an image in all.
    """
    total = sum(view.information**0.5 for view in views) / len(views[0].rows)
    return {view: view.information**-0.5 / total for view in views}


def kapc(weights: Mapping[View, float], k: int, seed: Sequence[int], stopped: Callable[[], bool] = bool) -> Start:
    """Cluster from one random partition. With one view, this is the plain sequential information bottleneck.

    Args:
        weights: The views, with their weights.
        k: The number of clusters.
        seed: Decides the first partition and the order of the sweeps.
        stopped: Asked before each sweep whether to give up.

    Returns:
        The partition and its objective.
    """
    rng = np.random.default_rng(seed)
    clusters: np.ndarray = rng.permutation(len(next(iter(weights)).rows)) % k
    if len(weights) == 2:
        guiding, guided = (Partition({view: weight}, clusters, k) for view, weight in weights.items())
        guiding.settle(rng, _ROUGH_TOLERANCE, _MAX_SWEEPS_ALONE, stopped)
        for weight in GUIDANCE:
            guided.settle(rng, _ROUGH_TOLERANCE, _MAX_SWEEPS_A_TURN, stopped, guiding.as_guide(), weight)
            guiding, guided = guided, guiding
        clusters = guiding.clusters
    # Still stronger guidance would tie the two partitions together, so the last stage uses one for both views.
    return _settled(Partition(weights, clusters, k), rng, stopped)


def consensus(weights: Mapping[View, float], k: int, starts: Sequence[Start]) -> Start:
    """Make a further start from the best one, corrected by where the others put each image. It mostly beats them all.

    Args:
        weights: The views, with their weights.
        k: The number of clusters.
        starts: The finished starts.

    Returns:
        The partition and its objective.
    """
    rng, starts = np.random.default_rng(0), sorted(starts, key=lambda start: -start.objective)[:_MAX_VOTERS]
    votes = np.zeros((len(starts[0].clusters), len(starts), k), np.float32)
    for voter, start in enumerate(starts):
        votes[np.arange(len(votes)), voter, start.clusters] = 1 / len(starts)
    voted = _settled(Partition({View(votes.reshape(len(votes), -1)): 1}, starts[0].clusters, k), rng)
    return _settled(Partition(weights, voted.clusters, k), rng)


def _settled(partition: Partition, rng: np.random.Generator, stopped: Callable[[], bool] = bool) -> Start:
    partition.settle(rng, _FINAL_TOLERANCE, _MAX_FINAL_SWEEPS, stopped)
    return Start(partition.clusters, partition.information() / len(partition.clusters))
