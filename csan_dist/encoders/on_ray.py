"""Encodes chunks on Ray workers. Only the driver writes, so workers need the images and no access to the output."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from csan_dist.encoders import Encoder, load_encoder
from csan_dist.encoders.chunks import Chunk, encode_rows
from csan_dist.runtime.devices import Device
from csan_dist.runtime.fan_out import fan_out
from csan_dist.runtime.placement import Placement, placed
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Modality

Records = Mapping[Modality, Mapping[str, Any]]


def encode_on_ray(
    chunks: Sequence[Chunk], records: Records, workers: int, device: Device = "auto"
) -> Generator[tuple[Chunk, np.ndarray], None, None]:
    """Encodes chunks side by side. Closing the generator ends the workers.

    Args:
        chunks: What to encode, one modality after the other.
        records: The record of each modality's encoder.
        workers: The number of workers. They share out the CPUs of their nodes.
        device: What the workers compute on.

    Yields:
        Each chunk with its features, as soon as it is done.
    """
    with placed((workers, workers), device) as placement:
        encode = _ChunkEncoder(records, placement)
        rows = [(chunk.modality, chunk.items) for chunk in chunks]
        with closing(fan_out(encode, rows, placement.sharing_all_cpus())) as results:
            for index, features in results:
                yield chunks[index], features


class _ChunkEncoder:
    """Keeps a worker's encoder loaded from chunk to chunk."""

    def __init__(self, records: Records, placement: Placement) -> None:
        self._records, self._placement = records, placement
        self._loaded: dict[Modality, Encoder] = {}

    def __call__(self, chunk: tuple[Modality, Sequence[Sequence[Any]]]) -> np.ndarray:
        modality, items = chunk
        try:
            if modality not in self._loaded:
                self._loaded.clear()  # Chunks come a modality at a time, so one model in memory is enough.
                self._loaded[modality] = load_encoder(self._records[modality], self._placement.worker_device())
            return encode_rows(self._loaded[modality], items)
        except UserError as error:
            # The driver could read these files, so the message must say who could not.
            raise UserError(f"On a Ray worker: {error}") from None
