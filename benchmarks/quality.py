"""MAP on real data, and the race with DSCMR to 99% of its best validation MAP."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

from benchmarks import harness
from csan_dist.models.saved import RetrievalModel
from csan_dist.models.scoring import score_model
from csan_dist.runtime.devices import local_device
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import Training, load_data
from csan_dist.training.records import Epoch
from csan_dist.training.request import make_spec
from data_loaders.datasets.reader import Dataset

TARGETS = {"Wikipedia": 0.30, "Pascal": 0.695, "Corel5k": 0.62}
SEEDS = range(3)
YARDSTICK: dict[str, Any] = {"method": "dscmr", "recipe": "paper", "settings": {"epochs": 150, "patience": 20}}


@dataclass(frozen=True)
class Run:
    history: list[Epoch]
    test: float
    pair_recall: float

    @property
    def val(self) -> float:
        return max(epoch.val_score for epoch in self.history)

    def seconds_to(self, level: float) -> float:
        return next((epoch.seconds for epoch in self.history if epoch.val_score >= level), math.inf)


def train(dataset: Dataset, **options: Any) -> tuple[list[Epoch], RetrievalModel]:
    """The history and the model of a run that records nothing. The options are those of `make_spec`."""
    began, spec = time.perf_counter(), make_spec(dataset, **options)
    training = Training(spec, load_data(spec, dataset, WorkerGroup(local_device())), began)
    return list(training), training.best_model()


def run(path: Path, **options: Any) -> Run:
    dataset = Dataset.open(path)
    history, model = train(dataset, **options)
    scores = score_model(model, dataset, "test")
    assert scores.map is not None
    return Run(history, scores.map, (scores.i2t.pair_recall_at[1] + scores.t2i.pair_recall_at[1]) / 2)


def _runs(folds: Sequence[Path], seeds: Sequence[int] = (0,), **options: Any) -> list[Run]:
    return [harness.in_fresh_process(run, path, seed=seed, **options) for seed in seeds for path in folds]


def main(sets: Mapping[str, Sequence[Path]]) -> None:
    """`sets` gives each dataset's folds."""
    scores, targets, speedups = [], [], []
    for name, folds in sets.items():
        ours, theirs = _runs(folds, SEEDS), _runs(folds, **YARDSTICK)
        for method, runs in {"csan": ours, "dscmr, paper": theirs, "sm": _runs(folds, method="sm")}.items():
            figures = [mean(getattr(run, key) for run in runs) for key in ("val", "test", "pair_recall")]
            scores.append(
                [name, method, *(f"{f:.3f}" for f in figures), f"{mean(r.history[-1].seconds for r in runs):.1f}"]
            )
        test = mean(run.test for run in ours)
        targets.append(harness.target_row(f"{name}: test MAP", test, f"{test:.4f}", at_least=TARGETS[name]))

        # Each of our runs races DSCMR on its own fold. One that never arrives counts as a speed-up of 0.
        races = [
            (t.seconds_to(0.99 * t.val), o.seconds_to(0.99 * t.val))
            for o, t in zip(ours, theirs * len(SEEDS), strict=True)
        ]
        their_time, our_time = (mean(times) for times in zip(*races, strict=True))
        arrived = sum(math.isfinite(seconds) for _, seconds in races)
        speedups.append(their_time / our_time)
        shown = (
            f"{speedups[-1]:.1f}x ({our_time:.2f} s against {their_time:.1f} s; {arrived} of {len(races)} runs arrive)"
        )
        targets.append(harness.target_row(f"{name}: sooner than DSCMR", speedups[-1], shown, at_least=3))
        if name == "Corel5k":
            large = mean(run.test for run in _runs(folds, SEEDS, settings={"batch_size": 1024}))
            gap = abs(test - large)
            targets.append(
                harness.target_row(f"{name}: MAP gap at batch 1,024", gap, f"{gap:.4f} ({large:.4f})", under=0.01)
            )
    overall = geometric_mean(speedups) if all(speedups) else 0.0
    targets.append(harness.target_row("Sooner than DSCMR, geometric mean", overall, f"{overall:.1f}x", at_least=30))
    harness.print_table("MAP", ["Data", "Method", "Validation", "Test", "Pair R@1", "Seconds a run"], scores)
    harness.print_table("Against the targets", harness.TARGET_HEADER, targets)
