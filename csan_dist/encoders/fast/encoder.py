"""Chooses a job's precision, by its size, the processor, and a check on a few of its items."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, cast

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from csan_dist.encoders import TextReader
from csan_dist.encoders.engines import Engine
from csan_dist.encoders.fast.cache import Conversion
from csan_dist.encoders.fast.fidelity import is_faithful
from csan_dist.encoders.fast.processor import has_bfloat16
from csan_dist.encoders.pretrained import ImageEncoder, PretrainedEncoder
from csan_dist.encoders.pretrained.torch_engine import TorchEngine
from data_loaders.common.errors import needs_extra

logger = logging.getLogger(__name__)

CHECKED_ITEMS = 4
# Neighbouring rows are often variants of one thing, so the checked items are drawn from this many.
_CHECKED_AMONG = 32
LEAST_OPERATIONS = 1e11
"""A smaller job takes about a second in float32, which is no longer than the check would."""
CONVERSION_OPERATIONS = {"float32": 1e12, "bfloat16": 2e12}
"""The work for each core from which int8 repays the seconds of its conversion, by what would be used otherwise."""


class FastEncoder:
    """An `Encoder` that takes the quickest precision whose vectors agree with float32's.

    It chooses at the first call of `encode`, and keeps to that.

    Args:
        reference: The float32 encoder. It is taken over, and of no other use afterwards.
        job_size: How many items will be encoded in all. None stands for queries, which come a few at a time.

    Attributes:
        record: That of the reference, which no precision changes.
    """

    def __init__(self, reference: PretrainedEncoder, job_size: int | None) -> None:
        self.record = reference.record
        self._reference, self._job_size = reference, job_size
        self._engine: Engine | None = None

    @property
    def precision(self) -> str:
        """See `Encoder.precision`."""
        return self._engine.precision if self._engine else "float32"

    def encode(self, items: Iterable[Any]) -> np.ndarray:
        """See `Encoder.encode`."""
        if self._engine is None:
            job_size = max(self._job_size or 1, len(items) if isinstance(items, Sized) else 1)
            rest = iter(items)
            first = list(itertools.islice(rest, _CHECKED_AMONG))
            items = itertools.chain(first, rest)
            if sample := self._sample_of(first):
                with needs_extra("extract"):
                    self._engine = self._choose(sample, job_size)
        return self._reference.encode(items, self._engine)

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.unreadable`."""
        return cast(TextReader, self._reference).unreadable(texts)

    def too_long(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.too_long`."""
        return cast(TextReader, self._reference).too_long(texts)

    def _sample_of(self, items: list[Any]) -> list[Any]:
        if self.record["modality"] == "text":
            items = [text for text, unreadable in zip(items, self.unreadable(items), strict=True) if not unreadable]
        return items[:: max(1, len(items) // CHECKED_ITEMS)][:CHECKED_ITEMS]

    def _choose(self, sample: list[Any], job_size: int) -> Engine:
        with FlopCounterMode(display=False) as counter:
            expected = self._reference.encode(sample)
        scale = job_size / len(sample)
        by_operator = counter.get_flop_counts()["Global"]
        # int8 speeds up only the linear layers, which a convolutional network hardly has.
        linear = scale * sum(by_operator.get(operator, 0) for operator in (torch.ops.aten.mm, torch.ops.aten.addmm))
        is_small = scale * counter.get_total_flops() < LEAST_OPERATIONS
        self._decode_small(not is_small)
        for engine in self._candidates(linear, is_small):
            if is_faithful(self._reference.encode(sample, engine), expected):
                self._keep_only_what_it_needs(engine)
                return engine
            logger.info("%s changes these %ss' vectors too much", engine.precision, self.record["modality"])
        self._decode_small(False)
        return TorchEngine(self._reference)

    def _candidates(self, linear_operations: float, is_small: bool) -> Iterator[Engine]:
        """The engines to try, the quickest first."""
        device = self._reference.device
        if device.type == "cpu":
            conversion = Conversion.of(self.record)
            otherwise = "bfloat16" if has_bfloat16(device) else "float32"
            repaying = CONVERSION_OPERATIONS[otherwise] * torch.get_num_threads()
            if linear_operations >= repaying and not conversion.folder.exists():
                from csan_dist.encoders.fast.converting import convert_into_cache

                convert_into_cache(self._reference)
            if conversion.model.exists():
                from csan_dist.encoders.fast.onnx_runtime import Int8Engine

                try:
                    yield Int8Engine(conversion.model, for_queries=self._job_size is None)
                except Exception as error:  # The runtime's errors have no common type.
                    conversion.discard(error)
        if is_small:
            return
        if has_bfloat16(device):
            yield TorchEngine(self._reference, bfloat16=True)
        if isinstance(self._reference, ImageEncoder):
            yield TorchEngine(self._reference)  # It still gains from decoding JPEGs small.

    def _decode_small(self, allowed: bool) -> None:
        if isinstance(self._reference, ImageEncoder):
            self._reference.decodes_small = allowed

    def _keep_only_what_it_needs(self, engine: Engine) -> None:
        if engine.precision == "int8":
            self._reference.to("meta")  # This frees the float32 weights.
        elif engine.precision == "bfloat16":
            # Autocast would otherwise round these weights again for every batch.
            for layer in self._reference.modules():
                if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
                    layer.bfloat16()
