"""Encodes chunks on Ray actors. Only the driver writes, so workers need the images and no access to the output."""

import os
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np
import ray
import torch
from ray.util import ActorPool

from csan_dist.encoders import Encoder, load_encoder
from csan_dist.encoders.chunks import Chunk, encode_rows
from csan_dist.runtime.devices import Device
from csan_dist.runtime.session import is_private
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Modality

RESTARTS = 3


class EncoderWorker:
    def __init__(self, records: Mapping[Modality, Mapping[str, Any]], threads: int) -> None:
        torch.set_num_threads(threads)
        self._records = records
        self._encoders: dict[Modality, Encoder] = {}

    def encode(self, number: int, modality: Modality, items: Sequence[Sequence[str]]) -> tuple[int, np.ndarray]:
        if modality not in self._encoders:
            # Chunks come a modality at a time, so one model in memory is enough.
            self._encoders.clear()
            self._encoders[modality] = load_encoder(self._records[modality])
        return number, encode_rows(self._encoders[modality], items)


def encode_on_ray(
    chunks: Sequence[Chunk], records: Mapping[Modality, Mapping[str, Any]], workers: int, device: Device = "auto"
) -> Generator[tuple[Chunk, np.ndarray], None, None]:
    """Each chunk with its features, as they are finished. Call it inside `ray_session`."""
    cpus, gpus = _share_of_cluster(workers)
    gpus = 0 if device == "cpu" else gpus
    threads = int(os.environ.get("OMP_NUM_THREADS") or cpus) if is_private() else cpus
    remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_restarts=RESTARTS, max_task_retries=RESTARTS)(EncoderWorker)
    actors = [remote.remote(records, threads) for _ in range(min(workers, len(chunks)))]

    def submit(actor: Any, number: int) -> Any:
        return actor.encode.remote(number, chunks[number].modality, chunks[number].items)

    try:
        for number, features in ActorPool(actors).map_unordered(submit, list(range(len(chunks)))):
            yield chunks[number], features
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise UserError(f"On a Ray worker: {error.cause}") from None
        raise
    finally:
        for actor in actors:
            ray.kill(actor)


def _share_of_cluster(workers: int) -> tuple[int, int]:
    """CPUs and GPUs for each worker. An actor that cannot be placed would hold its chunk for ever."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    cpus = [int(node.get("CPU", 0)) for node in nodes if node.get("GPU") or not gpus]
    available, kind = (gpus, "GPUs") if 0 < gpus <= sum(cpus) else (sum(cpus), "CPUs")
    if workers > available:
        raise UserError(f"{workers} workers were asked for, and the cluster has {available} {kind}. Lower --workers.")
    share = max(size for size in range(1, max(cpus) + 1) if sum(count // size for count in cpus) >= workers)
    return share, min(gpus, 1)
