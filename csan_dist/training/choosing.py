"""Decides on which rows a run chooses its epoch. A split that cannot tell good models from bad ones must not."""

from typing import Literal

import numpy as np

from csan_dist.evaluation.goals import Goal
from csan_dist.evaluation.protocols import has_both_modalities
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset

ChoosesOn = Literal["val", "train", "nothing"]
"""The val split; a tenth of train that is held out in its place; or nothing, so that the last epoch is kept."""

NOTES: dict[ChoosesOn, str] = {
    "train": "The val split has too few rows or classes to choose by, so a tenth of train was held out for that.",
    "nothing": "There are too few rows or classes to choose an epoch by, so the last one was kept.",
}

MOST_ROWS = 5000
"""Epochs are compared on at most this many items, as the cost grows with their square. The final figure uses all."""
_HELD_OUT_EVERY = 10
_FEWEST_ROWS, _ENOUGH_ROWS = 10, 50
"""A split needs as many rows as holding out would give, within these bounds."""
_ENOUGH_CLASSES = 20


def where_to_choose(dataset: Dataset, goal: Goal) -> ChoosesOn:
    """The first of the val split and held-out training rows that can choose for this goal."""
    training = dataset.labels("train")[scorable_rows(dataset, "train", goal)]
    needed = min(max(_FEWEST_ROWS, len(training) // _HELD_OUT_EVERY), _ENOUGH_ROWS)
    places: list[ChoosesOn] = ["val", "train"] if "val" in dataset.manifest.splits else ["train"]
    for place in places:
        labels = dataset.labels(place)[choosing_rows(dataset, place, goal)]
        if len(labels) >= needed and (goal == "pair" or _covers_classes(labels, training)):
            return place
    return "nothing"


def choosing_rows(dataset: Dataset, split: str, goal: Goal) -> np.ndarray:
    """Ascending positions of the items of `val` that validation uses, or of those of `train` that are held out."""
    rows, rng = scorable_rows(dataset, split, goal), np.random.default_rng(0)
    if split == "train":
        shuffled = rng.permutation(rows)
        by_class = shuffled[dataset.labels(split).codes[shuffled, 0].argsort(kind="stable")]
        rows = np.sort(by_class[_HELD_OUT_EVERY // 2 :: _HELD_OUT_EVERY])
    return fixed_sample(rows, MOST_ROWS)


def scorable_rows(dataset: Dataset, split: str, goal: Goal) -> np.ndarray:
    """Ascending positions of the split's pairs that count towards the goal: where it needs labels, those with one."""
    is_pair = has_both_modalities(dataset, split)
    return np.flatnonzero(is_pair if goal == "pair" else is_pair & dataset.labels(split).labelled)


def fixed_sample(rows: np.ndarray, most: int) -> np.ndarray:
    """At most this many of the rows, ascending, and always the same ones."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _covers_classes(labels: Labels, training: Labels) -> bool:
    """Whether the rows are at least half as varied as the training rows, or as their own number allows."""
    wanted = min(_effective_classes(training), len(labels) / 2, _ENOUGH_CLASSES)
    return _effective_classes(labels) - 1 > (wanted - 1) / 2


def _effective_classes(labels: Labels) -> float:
    """How many equally large classes would be as varied. A split that is nearly all one class has about 1."""
    counts = labels.counts()
    shares = counts[counts > 0] / counts.sum()
    return float(np.exp(-shares @ np.log(shares)))
