"""Encodes chunks on Ray workers. Only the driver writes, so workers need the images and no access to the output."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from csan_dist.encoders.chunks import Chunk
from csan_dist.runtime.devices import Device
from csan_dist.runtime.fan_out import fan_out
from csan_dist.runtime.placement import Placement, placed
from csan_dist.runtime.session import ray_session
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Modality

if TYPE_CHECKING:
    from csan_dist.encoders.extraction import ChunkEncoder, Encoded


def encode_on_ray(
    chunks: Sequence[Chunk], encode: ChunkEncoder, workers: int, device: Device
) -> Generator[tuple[Chunk, Encoded], None, None]:
    """Encodes chunks side by side. Closing the generator ends the workers.

    Args:
        chunks: What to encode.
        encode: Each worker gets a copy, which keeps its encoders from chunk to chunk.
        workers: The number of workers. They share out the CPUs of their nodes.
        device: What the workers compute on.

    Yields:
        Each chunk with its outcome, as soon as it is done.
    """
    with ray_session(), placed((workers, workers), device) as placement:
        rows = [(chunk.modality, chunk.entries) for chunk in chunks]
        with closing(fan_out(partial(_on_worker, encode, placement), rows, placement.sharing_all_cpus())) as results:
            for index, outcome in results:
                yield chunks[index], outcome


def _on_worker(encode: ChunkEncoder, placement: Placement, chunk: tuple[Modality, Sequence[Any]]) -> Encoded:
    try:
        return encode(*chunk, placement.worker_device())
    except UserError as error:
        # The driver could read these files, so the message must say who could not.
        raise UserError(f"On a Ray worker: {error}") from None
