"""How an epoch of the default recipe grows with the data, and how much of it is spent waiting for batches."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import harness
from csan_dist.runtime.devices import local_device
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import Training, load_data
from csan_dist.training.request import make_spec
from data_loaders.batching.batches import Batch
from data_loaders.batching.plan import Step
from data_loaders.datasets.reader import Dataset


@dataclass(frozen=True)
class Measured:
    kind: str
    loading: float
    training: float
    waiting: float
    gigabytes: float


def one_epoch(path: Path) -> Measured:
    dataset, began = Dataset.open(path), time.perf_counter()
    spec = make_spec(dataset)
    data = load_data(spec, dataset, WorkerGroup(local_device()))
    loading, waits, batches = time.perf_counter() - began, [], data.shard.batches

    def timed_batches(steps: Sequence[Step]) -> Iterator[Batch]:
        asked = time.perf_counter()
        for batch in batches(steps):
            waits.append(time.perf_counter() - asked)
            yield batch
            asked = time.perf_counter()

    data.shard.batches = timed_batches  # type: ignore[method-assign]
    seconds = len(data.plan) / next(iter(Training(spec, data, began))).pairs_per_second
    kind = "resident" if data.shard.is_resident else "streamed"
    return Measured(kind, loading, seconds, sum(waits) / seconds, harness.peak_gigabytes())


def main(scratch: Path) -> None:
    runs = {n: harness.in_fresh_process(one_epoch, harness.xmedianet_shaped(scratch, n)) for n in (40_000, 400_000)}
    small, large = runs.values()
    growth = large.training / small.training
    rows = [
        harness.target_row(
            "An epoch on 400,000 pairs against 40,000",
            growth,
            f"{growth:.1f}x ({large.training:.0f} s against {small.training:.1f} s)",
            under=11,
        )
    ]
    for pairs, run in runs.items():
        what = f"{pairs:,} pairs, {run.kind}, loaded in {run.loading:.0f} s"
        rows.append(harness.target_row(f"{what}: share spent waiting", run.waiting, f"{run.waiting:.3f}", under=0.05))
        rows.append(harness.target_row(f"{what}: peak GB", run.gigabytes, f"{run.gigabytes:.2f}", under=3))
    harness.print_table("Epochs of the default recipe", harness.TARGET_HEADER, rows)
