"""Runs KAPC's starts side by side. Each follows from its own seed, so where it runs changes nothing."""

import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from csan_dist.clustering.draw_and_merge import View
from csan_dist.clustering.kapc import Start, kapc

Seeds = Sequence[Sequence[int]]


def on_threads(weights: Mapping[View, float], k: int, seeds: Seeds) -> Generator[Start, None, None]:
    stop = threading.Event()
    with threadpool_limits(1), ThreadPoolExecutor(cpu_count()) as pool:
        try:
            yield from pool.map(lambda seed: kapc(weights, k, seed, stop.is_set), seeds)
        finally:
            stop.set()


def on_ray(weights: Mapping[View, float], k: int, seeds: Seeds, workers: int) -> Generator[Start, None, None]:
    """Each node holds one copy of the features, and Ray repeats a start whose worker is lost."""
    import ray

    shared, remote = ray.put(weights), ray.remote(num_cpus=1)(_on_one_thread)
    tasks = [remote.remote(shared, k, seed) for seed in seeds[:workers]]
    try:
        for number in range(len(seeds)):
            start = ray.get(tasks[number])
            tasks += [remote.remote(shared, k, seed) for seed in seeds[len(tasks) : len(tasks) + 1]]
            yield start
    finally:
        for task in tasks:
            ray.cancel(task, force=True)


def _on_one_thread(weights: Mapping[View, float], k: int, seed: Sequence[int]) -> Start:
    with threadpool_limits(1):
        return kapc(weights, k, seed)
