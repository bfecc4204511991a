"""An index's model and its encoders, loaded on first use and shared by all versions of the index."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from csan_dist.runtime.devices import Device, local_device
from csan_dist.searching.version import Version
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Modality

if TYPE_CHECKING:
    from csan_dist.encoders import Encoder
    from csan_dist.models.saved import RetrievalModel


class LoadedModel:
    """Loads each part once, however many threads ask.

    Args:
        device: Where it computes.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._model: RetrievalModel | None = None
        self._encoders: dict[Modality, Encoder] = {}
        self._loading = threading.RLock()

    def model(self, version: Version) -> RetrievalModel:
        """The model, which the first call reads from this version."""
        if self._model is None:
            with self._loading:
                self._model = self._model or version.load_model().to(local_device(self._device))
        return self._model

    def encoder(self, version: Version, modality: Modality) -> Encoder:
        """The model's encoder of a modality."""
        if modality not in self._encoders:
            with self._loading:
                if modality not in self._encoders:
                    self._encoders[modality] = _TakingTurns(self.model(version).encoder(modality))
        return self._encoders[modality]

    def encode(self, version: Version, queries: Sequence[Any], modality: Modality) -> np.ndarray:
        """As `Index.encode`."""
        for query in queries:
            if not (isinstance(query, str) if modality == "text" else _is_image(query)):
                expected = "a string" if modality == "text" else "a file's path, a PIL image or a file's bytes"
                raise UserError(f"Each {modality} query must be {expected}, not {type(query).__name__}.")
            if isinstance(query, str | bytes) and not query.strip():
                raise UserError("The query is empty.")
        features = self.encoder(version, modality).encode(queries)
        if modality == "text" and not (is_known := features.any(axis=1)).all():
            query = queries[int(is_known.argmin())]
            raise UserError(f"None of the words in {query!r} occurs in the texts that the model learnt from.")
        return features


class _TakingTurns:
    """An encoder that one thread uses at a time, since a tokenizer changes its own settings in each call."""

    def __init__(self, encoder: Any) -> None:
        self.record, self._encoder, self._lock = encoder.record, encoder, threading.Lock()

    @property
    def precision(self) -> str:
        return str(self._encoder.precision)

    def encode(self, items: Iterable[Any]) -> np.ndarray:
        with self._lock:
            return np.asarray(self._encoder.encode(items))

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        with self._lock:
            return list(self._encoder.unreadable(texts))


def _is_image(query: object) -> bool:
    """Pillow is an optional package, and whoever holds one of its images has imported it."""
    pillow = sys.modules.get("PIL.Image")
    return isinstance(query, str | os.PathLike | bytes) or (pillow is not None and isinstance(query, pillow.Image))
