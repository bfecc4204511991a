"""A comparison's figures: means and deviations over seeds and folds, and an interval for each gap to the best."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from csan_dist.evaluation.goals import Goal
from csan_dist.evaluation.intervals import paired_gap
from csan_dist.evaluation.scores import Gap, Scores
from csan_dist.models.card import UNTRAINED
from csan_dist.training.records import TrainingFolder
from csan_dist.tuning.records import ComparisonFolder
from data_loaders.common.frames import frame_of

if TYPE_CHECKING:
    import pandas as pd

MEASURES = {
    "map_i2t": "I2T",
    "map_t2i": "T2I",
    "map": "Mean",
    "map50_i2t": "I2T@50",
    "map50_t2i": "T2I@50",
    "map50": "Mean@50",
}
"""The test measures that need labels, and their headings in a table."""

Folds = Sequence[Sequence[TrainingFolder]]
"""For each fold, its run of each seed."""


class Row(BaseModel, frozen=True):
    """One method on one dataset."""

    dataset: str
    method: str
    """The variant's title, or `untrained` for the plain features."""
    goal: Goal = "class"
    """What chose each run's epoch, and what the gap is of."""
    runs: int
    """Seeds times folds."""
    failed: int
    """With any failed run a row has no figures: a mean of the survivors would flatter it."""
    mean: dict[str, float] = {}
    """Over the runs: `MEASURES`, `mean_recall` and the goal's `score` on test; `val_map`, `val_score`; `seconds`."""
    deviation: dict[str, float] = {}
    """The sample standard deviation of the same, where there are several runs."""
    gap: Gap | None = None
    """The goal's test score minus that of the dataset's best row. None for that row."""


class Comparison(BaseModel, frozen=True):
    """What `compare` returns."""

    name: str
    """The comparison's name, which continues it when given again."""
    run_id: str | None
    """The MLflow run. None until the comparison has reached MLflow."""
    rows: list[Row]
    """Dataset after dataset, with the plain features last where they share a space."""

    def to_frame(self) -> pd.DataFrame:
        """The table, with a row for each dataset and method, and columns such as `mean_map` and `deviation_map`."""
        return frame_of([row.model_dump() for row in self.rows], ["dataset", "method"])


def summarise(folder: ComparisonFolder) -> Comparison:
    """The table of a comparison, from the outcomes of its runs."""
    spec, mirrored, rows = folder.spec(), folder.mirrored(), []
    for dataset, fingerprints in spec.datasets.items():
        runs = {
            variant: [
                [folder.run(spec, dataset, variant, fold, seed) for seed in range(spec.seeds)]
                for fold in range(len(fingerprints))
            ]
            for variant in spec.variants
        }
        rows += _rows_of_dataset(dataset, runs)
    return Comparison(name=folder.location.name, run_id=mirrored.run_id if mirrored else None, rows=rows)


def _rows_of_dataset(dataset: str, runs: Mapping[str, Folds]) -> list[Row]:
    rows = {variant: _row(dataset, variant, folds) for variant, folds in runs.items()}
    samples = {
        variant: [np.mean([run.test_samples.read_json() for run in fold], axis=0) for fold in folds]
        for variant, folds in runs.items()
        if not rows[variant].failed
    }
    # Every finished run has scored the plain features too, and their figures are the same in all runs of a fold.
    firsts = [fold[:1] for fold in runs[next(iter(samples))]] if samples else []
    if firsts and all(run.untrained_samples.is_file() for (run,) in firsts):
        rows[UNTRAINED] = _row(dataset, UNTRAINED, firsts)
        samples[UNTRAINED] = [np.array(run.untrained_samples.read_json()) for (run,) in firsts]
    best = max(samples, key=lambda variant: rows[variant].mean["score"], default="")
    for variant in samples.keys() - {best}:
        gap = paired_gap([ours - theirs for ours, theirs in zip(samples[variant], samples[best], strict=True)])
        rows[variant] = rows[variant].model_copy(update={"gap": gap})
    return list(rows.values())


def _row(dataset: str, variant: str, folds: Folds) -> Row:
    runs = [run for fold in folds for run in fold]
    goal, figures = runs[0].spec().goal, []
    for run in runs:
        if (outcome := run.outcome()) and (val := outcome.chosen_on) and (test := outcome.test):
            if variant == UNTRAINED:
                figures.append(_figures(val.untrained or val, test.untrained or test, goal) | {"seconds": 0.0})
            else:
                figures.append(_figures(val, test, goal) | {"seconds": run.journal()[-1].seconds})
    row = Row(dataset=dataset, method=variant, goal=goal, runs=len(runs), failed=len(runs) - len(figures))
    if row.failed:
        return row
    columns = {key: [one[key] for one in figures] for key in figures[0] if all(key in one for one in figures)}
    mean = {key: float(np.mean(values)) for key, values in columns.items()}
    deviation = {key: float(np.std(values, ddof=1)) for key, values in columns.items() if len(runs) > 1}
    return row.model_copy(update={"mean": mean, "deviation": deviation})


def _figures(val: Scores, test: Scores, goal: Goal) -> dict[str, float]:
    figures = test.model_dump(include={*MEASURES, "mean_recall"})
    figures |= {"score": test.score(goal), "val_map": val.map, "val_score": val.score(goal)}
    if test.map50_i2t is not None and test.map50_t2i is not None:
        figures["map50"] = (test.map50_i2t + test.map50_t2i) / 2
    return {name: value for name, value in figures.items() if value is not None}
