"""Encodes the chunks of a dataset that are not saved yet, in this process or on Ray workers."""

import logging
import time
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from csan_dist.encoders import Encoder, Precision, TextReader, load_encoder
from csan_dist.encoders.chunks import Chunk, Plan, Report, encode_rows
from csan_dist.encoders.progress import Progress
from csan_dist.runtime.devices import Device, local_device
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Modality

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)


class Encoded(NamedTuple):
    """The outcome of a chunk."""

    features: np.ndarray
    """A vector for each entry."""
    report: Report
    """What else was found."""
    seconds: float
    """How long it took."""
    is_first: bool
    """Whether that includes loading the encoder and choosing its precision."""


class ChunkEncoder:
    """Loads each modality's encoder once, in the process that first calls it.

    Args:
        records: For each modality, what `load_encoder` takes.
        precision: What the user asked for.
        job_sizes: For each modality, how many entries one process will encode.
    """

    def __init__(
        self, records: Mapping[Modality, Mapping[str, Any]], precision: Precision, job_sizes: Mapping[Modality, int]
    ) -> None:
        self._records, self._precision, self._job_sizes = records, precision, job_sizes
        self._loaded: dict[Modality, Encoder] = {}

    def __call__(self, modality: Modality, entries: Sequence[Any], device: "torch.device") -> Encoded:
        began, is_first = time.perf_counter(), modality not in self._loaded
        if is_first:
            self._loaded[modality] = load_encoder(
                self._records[modality], device, precision=self._precision, job_size=self._job_sizes[modality]
            )
        encoder = self._loaded[modality]
        features = encode_rows(encoder, [entries])
        is_text = modality == "text"
        report = Report(
            record=encoder.record | {"dim": features.shape[1]},
            precision=encoder.precision,
            unreadable=np.flatnonzero(~features.any(axis=1)).tolist() if is_text else [],
            too_long=np.flatnonzero(cast(TextReader, encoder).too_long(entries)).tolist() if is_text else [],
        )
        return Encoded(features, report, time.perf_counter() - began, is_first)


def encode_plans(
    plans: Mapping[Modality, Plan],
    records: Mapping[Modality, Mapping[str, Any]],
    folder: Location,
    *,
    precision: Precision,
    workers: int | None,
    device: Device,
) -> Generator[tuple[Chunk, Report], None, None]:
    """Encodes and saves every chunk that an earlier run has not. Closing the generator ends any workers.

    Args:
        plans: What to encode, for each modality.
        records: For each modality, what `load_encoder` takes.
        folder: Where the plans' chunks are saved.
        precision: What the user asked for.
        workers: How many Ray workers encode. With none, this process does.
        device: What they compute on.

    Yields:
        Each chunk with its report, those of an earlier run first. All are saved once the generator ends.
    """
    chunks = [*plans["text"].chunks, *plans["image"].chunks]
    saved = set(folder.names())
    texts, images = (
        [chunk for chunk in plans[modality].chunks if chunk.file.name not in saved] for modality in ("text", "image")
    )
    # Two chunks of each come first. They show at once if an encoder is unfit, and what each modality costs.
    missing = [*texts[:2], *images[:2], *texts[2:], *images[2:]]
    if len(missing) < len(chunks):
        logger.info("Resuming from %s: %d of %d chunks are done", folder, len(chunks) - len(missing), len(chunks))
    yield from ((chunk, chunk.saved_report()) for chunk in chunks if chunk.file.name in saved)
    if not missing:
        return

    encode = ChunkEncoder(records, precision, {name: -(-plan.size // (workers or 1)) for name, plan in plans.items()})
    if workers:
        from csan_dist.encoders.on_ray import encode_on_ray

        outcomes = encode_on_ray(missing, encode, workers, device)
    else:
        outcomes = ((chunk, encode(chunk.modality, chunk.entries, local_device(device))) for chunk in missing)
    with closing(outcomes), ThreadPoolExecutor(1) as writer, closing(Progress(missing)) as progress:
        saving = None
        for chunk, outcome in outcomes:
            progress.advance(chunk, outcome.seconds, is_typical=not outcome.is_first)
            if saving:
                saving.result()
            # A chunk is written while the next one is encoded.
            saving = writer.submit(chunk.save, outcome.features, outcome.report)
            yield chunk, outcome.report
        if saving:
            saving.result()
