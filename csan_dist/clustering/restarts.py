"""Runs KAPC's restarts side by side. Each follows from its own seed, so where it runs changes nothing."""

import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from csan_dist.clustering.draw_and_merge import View
from csan_dist.clustering.kapc import Start, kapc
from csan_dist.runtime.placement import Placement


def run_restarts(
    weights: Mapping[View, float], k: int, seeds: Sequence[Sequence[int]], placement: Placement | None
) -> Generator[tuple[int, Start], None, None]:
    """Runs KAPC once for each seed. Closing the generator stops the restarts that are under way.

    Args:
        weights: The views of the images, each with its weight in the objective.
        k: The number of clusters.
        seeds: The seed of each restart.
        placement: The Ray workers to use, or None for this process's threads.

    Yields:
        Each seed's index and its result, in any order.
    """
    if placement:
        from csan_dist.runtime.fan_out import fan_out

        with closing(fan_out(partial(_on_one_thread, weights, k), seeds, placement)) as results:
            yield from results
        return
    stop = threading.Event()
    with threadpool_limits(1), ThreadPoolExecutor(cpu_count()) as pool:
        try:
            yield from enumerate(pool.map(lambda seed: kapc(weights, k, seed, stop.is_set), seeds))
        finally:
            stop.set()


def _on_one_thread(weights: Mapping[View, float], k: int, seed: Sequence[int]) -> Start:
    with threadpool_limits(1):
        return kapc(weights, k, seed)
