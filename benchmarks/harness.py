"""What the benchmarks share: fresh processes, timing, generated data and the table."""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil

from data_loaders.common.storage import Location
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.writer import write_dataset

Result = TypeVar("Result")
XMEDIANET_DIMS = (4096, 300)
XMEDIANET_CLASSES = 200


def fresh_processes(count: int = 1) -> ProcessPoolExecutor:
    """Each task gets a process that has imported the loop and done nothing else, like a user's command."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["csan_dist.training.loop"])
    return ProcessPoolExecutor(count, context, max_tasks_per_child=1)


def in_fresh_process(work: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    with fresh_processes() as pool:
        return pool.submit(work, *arguments, **options).result()


def median_seconds(work: Callable[[], object], repeats: int, warm_up: int = 1) -> float:
    seconds = []
    for _ in range(warm_up + repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[warm_up:])


def seconds_and_peak(*arguments: object) -> tuple[float, float]:
    """Of a Python process with these arguments. The peak, in GB, is that of all its processes together."""
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        with ThreadPoolExecutor(1) as waiter:
            ended = waiter.submit(lambda: (process.communicate(), time.perf_counter())[1])
            while not wait([ended], timeout=min(0.5, 0.02 + (time.perf_counter() - began) / 10)).done:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    sizes = (
                        (one.memory_full_info().pss for one in family) if family[1:] else [process.memory_info().rss]
                    )
                    peak = max(peak, sum(sizes))
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read().decode())
    return ended.result() - began, peak / 1e9


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def target_row(
    measure: str, value: float, shown: str, *, at_least: float | None = None, under: float | None = None
) -> list[str]:
    """A row of (measure, figure, target, verdict)."""
    met = value >= at_least if at_least is not None else under is not None and value < under
    target = f"at least {at_least:g}" if at_least is not None else f"under {under:g}"
    return [measure, shown, target, "met" if met else "MISSED"]


TARGET_HEADER = ("Measure", "Figure", "Target", "")


class _GeneratedRows:
    """Class centres plus noise, made a slice at a time."""

    dtype = np.dtype(np.float32)

    def __init__(self, classes: np.ndarray, dim: int) -> None:
        self.shape = (len(classes), dim)
        self._classes = classes
        self._centres = np.random.default_rng(dim).random((XMEDIANET_CLASSES, dim), dtype=np.float32)

    def __getitem__(self, rows: slice) -> np.ndarray:
        centres = self._centres[self._classes[rows]]
        return centres + 4 * np.random.default_rng([rows.start, len(centres)]).random(centres.shape, dtype=np.float32)


def xmedianet_shaped(folder: Path, pairs: int = 40_000) -> Path:
    """80/10/10 pairs of XMediaNet's widths and classes. Good for speed and memory; its MAP means nothing."""
    path = folder / f"generated-{pairs}"
    if not path.exists():
        classes = np.arange(pairs) % XMEDIANET_CLASSES
        labels = Labels(tuple(map(str, range(XMEDIANET_CLASSES))), classes[:, None].astype(np.int32))
        splits = np.repeat(["train", "val", "test"], [pairs - 2 * (pairs // 10), pairs // 10, pairs // 10])
        image, text = (_GeneratedRows(classes, dim) for dim in XMEDIANET_DIMS)
        write_dataset(Items(image, text, labels, list(map(str, range(pairs))), splits), Location.of(path))
    return path
