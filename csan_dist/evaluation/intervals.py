"""How far a gap between two models could be due to the choice of queries."""

from collections.abc import Sequence

import numpy as np

from csan_dist.evaluation.scores import Gap, Scores

_RESAMPLES = 2000
"""Enough that the ends of the interval move by under 3% of its width from seed to seed."""


def paired_gap(differences: Sequence[np.ndarray]) -> Gap:
    """The mean gap, and its 95% interval when the items of each fold are resampled.

    Args:
        differences: For each fold, one model's figure minus the other's for each item.
    """
    rng = np.random.default_rng(0)
    means = [np.mean([rng.choice(fold, len(fold)).mean() for fold in differences]) for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return Gap(float(np.mean([fold.mean() for fold in differences])), float(low), float(high))


def beside_untrained(scores: Scores, untrained: Scores) -> Scores:
    """A copy of `scores` that carries the baseline's, and the gain over it in each headline measure."""
    gain = {
        measure: paired_gap([np.array([value - untrained.samples[measure][item] for item, value in parts.items()])])
        for measure, parts in scores.samples.items()
    }
    return scores.model_copy(update={"untrained": untrained, "gain": gain})
