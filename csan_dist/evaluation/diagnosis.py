"""Tells a model that has learnt next to nothing."""

from statistics import fmean

from csan_dist.evaluation.goals import Goal
from csan_dist.evaluation.protocols import DIRECTIONS
from csan_dist.evaluation.scores import Scores

_LEAST_GAIN = 0.05
"""The share of the way from chance to a perfect score that a working model covers at the very least."""
_NOISE = 2.0
"""On n items of pure noise, luck and the choice of the best epoch covered up to 1.5 * sqrt(chance / n) of that way."""
_CLEAR_MULTIPLE = 3.0
"""Where chance is tiny, as with thousands of classes, a score this many times chance is far from it."""

NEAR_CHANCE = (
    "The model is hardly better than a random ranking. Likely causes: images, texts and labels whose rows are not in "
    "the same order; features that say nothing of the labels; or a learning rate that is far off."
)


def is_near_chance(scores: Scores, goal: Goal) -> bool:
    """Whether either direction retrieves about as well as a random ranking.

    The weaker direction decides. If only the texts are informative, image queries still gain from a gallery that is
    grouped by class, which lifts the mean well above chance.
    """
    if goal == "pair" or scores.chance is None:
        chance = scores.chance_recall or 0.0
        weakest = min(fmean(scores.direction(name).pair_recall_at.values() or [0.0]) for name in DIRECTIONS)
    else:
        chance, weakest = scores.chance, min(getattr(scores, f"map_{name}") for name in DIRECTIONS)
    needed = max(_LEAST_GAIN, _NOISE * (chance / scores.gallery_size) ** 0.5) * (1 - chance)
    return weakest - chance < needed and weakest < _CLEAR_MULTIPLE * chance
