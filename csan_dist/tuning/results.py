"""A comparison's figures: means and deviations over seeds and folds, and an interval for each gap to the best."""

from __future__ import annotations

import numpy as np
from pydantic import BaseModel

from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.names import plain_name
from csan_dist.tracking.records import ComparisonSpec

MEASURES = {
    "map_i2t": "I2T",
    "map_t2i": "T2I",
    "map": "Mean",
    "map50_i2t": "I2T@50",
    "map50_t2i": "T2I@50",
    "map50": "Mean@50",
}
"""The figures on test that a row has, each with its column heading."""
_RESAMPLES = 2000
"""The usual number for a bootstrap interval: 50 resamples lie beyond each of its ends."""


class Row(BaseModel, frozen=True):
    """One method's figures on one dataset."""

    dataset: str
    """The dataset's name."""
    method: str
    """The method, with its recipe or the term that it leaves out."""
    runs: int
    """The number of seeds times the number of folds."""
    failed: int
    """How many runs failed. If any did, the row has no figures, since a mean of the others would flatter it."""
    mean: dict[str, float] = {}
    """The mean over the runs of each of `MEASURES`, of `val_map` and of `seconds`."""
    deviation: dict[str, float] = {}
    """The sample standard deviation, where there are several runs."""
    gap: tuple[float, float, float] | None = None
    """Test MAP minus that of the dataset's best row, and the ends of its 95% paired bootstrap interval."""


class Comparison(BaseModel, frozen=True):
    """What `compare` returns."""

    name: str
    """The comparison's name, which continues it when given again."""
    run_id: str | None
    """The MLflow run. None until the comparison has reached MLflow."""
    rows: list[Row]
    """A row for each dataset and method."""


def run_name(spec: ComparisonSpec, dataset: str, variant: str, fold: int, seed: int) -> str:
    """The name of one run's folder. It starts with indices, because two titles may simplify to the same text."""
    position = f"{list(spec.datasets).index(dataset)}.{list(spec.variants).index(variant)}"
    return f"{position}-{plain_name(dataset)[-40:]}-{plain_name(variant)}-fold{fold}-seed{seed}"


def summarise(folder: RunFolder) -> Comparison:
    """Works out a comparison's table from the runs in its folder."""
    spec, mirrored = folder.spec(), folder.mirrored()
    assert isinstance(spec, ComparisonSpec)
    rows = []
    for dataset, folds in spec.datasets.items():
        found, precisions = {}, {}
        for variant in spec.variants:
            runs = [
                [folder.child(run_name(spec, dataset, variant, f, s)) for s in range(spec.seeds)]
                for f in range(len(folds))
            ]
            found[variant] = row = _row(dataset, variant, [run for fold in runs for run in fold])
            if not row.failed:
                precisions[variant] = [
                    np.mean([run.test_precisions.read_json() for run in fold], axis=0) for fold in runs
                ]
        best = max(precisions, key=lambda variant: found[variant].mean["map"], default="")
        for variant, row in found.items():
            has_gap = variant in precisions and variant != best
            gap = (
                paired_gap([a - b for a, b in zip(precisions[variant], precisions[best], strict=True)])
                if has_gap
                else None
            )
            rows.append(row.model_copy(update={"gap": gap}))
    return Comparison(name=folder.location.name, run_id=mirrored.run_id if mirrored else None, rows=rows)


def paired_gap(differences: list[np.ndarray]) -> tuple[float, float, float]:
    """The mean of each fold's per-query differences, and its 95% interval when each fold's queries are resampled."""
    rng = np.random.default_rng(0)
    means = [np.mean([rng.choice(fold, len(fold)).mean() for fold in differences]) for _ in range(_RESAMPLES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(np.mean([fold.mean() for fold in differences])), float(low), float(high)


def _row(dataset: str, variant: str, runs: list[RunFolder]) -> Row:
    figures = []
    for run in runs:
        if (outcome := run.outcome()) and outcome.val and (test := outcome.test):
            others = {"map50": (test.map50_i2t + test.map50_t2i) / 2, "val_map": outcome.val.map}
            figures.append(test.model_dump(include=set(MEASURES)) | others | {"seconds": run.journal()[-1].seconds})
    if len(figures) < len(runs):
        return Row(dataset=dataset, method=variant, runs=len(runs), failed=len(runs) - len(figures))
    columns = {key: [figure[key] for figure in figures] for key in figures[0]}
    return Row(
        dataset=dataset,
        method=variant,
        runs=len(runs),
        failed=0,
        mean={key: float(np.mean(values)) for key, values in columns.items()},
        deviation={key: float(np.std(values, ddof=1)) for key, values in columns.items() if len(runs) > 1},
    )
