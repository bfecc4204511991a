"""A run's goal names the figure that early stopping, tuning, comparing and promotion all read."""

from collections.abc import Mapping
from statistics import fmean
from typing import Literal

Goal = Literal["class", "pair", "both"]

MEASURES: dict[Goal, tuple[str, ...]] = {"class": ("map",), "pair": ("mean_recall",), "both": ("map", "mean_recall")}
"""The measures whose mean is each goal's score."""
TITLES: dict[Goal, str] = {"class": "MAP", "pair": "mean recall", "both": "mean of MAP and recall"}
"""What to call each goal's score in a message."""


def goal_score(goal: Goal, figures: Mapping[str, float]) -> float:
    """The goal's score, from a mapping that holds each of its `MEASURES`."""
    return fmean(figures[measure] for measure in MEASURES[goal])
