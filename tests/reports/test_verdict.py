"""The sentence that a report leads with."""

import pytest

from csan_dist.evaluation.scores import DirectionScores, Gap, Scores
from csan_dist.reports.verdict import verdict

UP, DOWN, UNCLEAR = Gap(0.2, 0.1, 0.3), Gap(-0.2, -0.3, -0.1), Gap(0.2, -0.1, 0.5)


def scores(mean_average_precision, recall, **more):
    direction = DirectionScores(pair_recall_at={1: recall})
    rest = {"gallery_size": 9, "unlabelled": 0, "fingerprint": "", "i2t": direction, "t2i": direction}
    return Scores(map=mean_average_precision, **rest, **more)


@pytest.mark.parametrize(
    ("in_map", "in_recall", "expected"),
    [
        (UP, UP, "made search better on test: MAP rose from 0.500 to 0.700, and mean recall rose from 0.400 to 0.600."),
        (UP, UNCLEAR, "better on test: MAP rose from 0.500 to 0.700, and mean recall stayed about the same (0.400 to"),
        (
            UP,
            DOWN,
            "better in one way and worse in another on test: MAP rose from 0.500 to 0.700, and mean recall fell",
        ),
        (DOWN, UNCLEAR, "made search worse on test: MAP fell from 0.500 to 0.300"),
        (UNCLEAR, UNCLEAR, "made no clear difference"),
    ],
)
def test_a_change_counts_only_where_its_interval_leaves_out_zero(in_map, in_recall, expected):
    gain = {"map": in_map, "mean_recall": in_recall}
    trained = scores(0.5 + in_map.mean, 0.4 + in_recall.mean, untrained=scores(0.5, 0.4), gain=gain)
    assert expected in verdict(trained, "test")


def test_without_a_baseline_or_labels_it_gives_what_there_is():
    assert verdict(scores(None, 0.25), "val") == "The model reaches mean recall 0.250 on val."
