"""What a campaign costs beyond its training, and how it compares with the paper's full grid."""

import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean

import psutil
import yaml

import csan_dist
from benchmarks import harness, quality
from csan_dist.runtime.session import ray_session
from csan_dist.training.config_files import read_yaml
from csan_dist.training.records import TrainingFolder
from data_loaders.common.storage import Location

GRID = Path(__file__).parents[1] / "tune" / "paper-alpha-beta.yaml"
# The closed-form paths are off: they would give even the worst settings a good MAP.
BADLY_CHOSEN = {"hidden": 32, "kernel": "off", "epochs": 12, "alpha": 0.01, "beta": 1}


def overhead(dataset: Path, storage: Path, name: str) -> list[list[str]]:
    samples, ended = [], threading.Event()

    def watch() -> None:
        while not ended.is_set():
            samples.append((time.time(), psutil.cpu_percent(0.25, percpu=True)))

    threading.Thread(target=watch, daemon=True).start()
    result = csan_dist.tune(dataset, trials=24, storage=storage, name=name)
    ended.set()
    spans = []
    for trial in TrainingFolder(Location.of(storage / result.name)).children():
        last = trial.journal()[-1]
        spans.append((last.time - last.seconds, last.time))
    # From when every core has its first trial until the last trial starts, any moment outside a trial is overhead.
    cores, starts = psutil.cpu_count() or 1, sorted(start for start, _ in spans)
    opens, closes = starts[cores - 1], starts[-1]
    training = sum(max(0.0, min(end, closes) - max(start, opens)) for start, end in spans)
    each = (cores * (closes - opens) - training) / (len(spans) - cores)
    busy = min(map(mean, zip(*(loads for moment, loads in samples if opens <= moment <= closes), strict=True)))
    return [
        harness.target_row("Overhead of a trial after the first, seconds", each, f"{each:.2f}", under=0.5),
        harness.target_row("The least busy core, percent", busy, f"{busy:.0f}", at_least=85),
    ]


def against_the_grid(dataset: Path, storage: Path) -> list[list[str]]:
    file = storage / "grid.yaml"
    file.write_text(yaml.safe_dump(read_yaml(GRID) | {"recipe": "default"}))
    grid = csan_dist.tune(dataset, campaign=file, settings=BADLY_CHOSEN, storage=storage)
    search = csan_dist.tune(dataset, settings=BADLY_CHOSEN, storage=storage)
    assert grid.val.map and search.val.map
    gap, share = grid.val.map - search.val.map, search.epochs / (66 * 12)
    shown = f"{gap:+.3f} (from {search.starting_val_map:.3f} to {search.val.map:.3f}; the grid has {grid.val.map:.3f})"
    return [
        harness.target_row("Validation MAP short of the 66-point grid's best", gap, shown, under=0.01),
        harness.target_row(
            "Its share of the grid's epochs", share, f"{share:.3f} ({search.epochs} of {66 * 12})", under=0.2
        ),
    ]


def main(small: Path, large: Path, scratch: Path) -> None:
    with ray_session():
        rows = overhead(small, scratch / "runs", small.name) + against_the_grid(large, scratch / "runs")
    harness.print_table("Tuning", harness.TARGET_HEADER, rows)


def from_the_default(sets: Mapping[str, Sequence[Path]], scratch: Path) -> None:
    """The default campaign on each set's first fold, beside the run that it starts from."""
    rows = []
    with ray_session():
        for name, (dataset, *_) in sets.items():
            tuned = csan_dist.tune(dataset, storage=scratch / "runs", name=dataset.name)
            figures = (tuned.starting_val_map, tuned.val.map, quality.run(dataset).test, tuned.test and tuned.test.map)
            rows.append([name, *(f"{figure:.4f}" for figure in figures)])
    header = ["Data", "Validation: default", "winner", "Test: default", "winner"]
    harness.print_table("The default campaign", header, rows)
