"""Features encoded a chunk at a time and kept until the dataset is written, so that an interrupted run resumes."""

import hashlib
import io
import json
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from csan_dist.encoders import Encoder
from csan_dist.encoders.checking import load_images
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Modality
from data_loaders.sources.matrices import Stacked

CHUNK_ROWS = {"image": 64, "text": 256}
"""The entries of a chunk in a small job. An interruption loses a chunk, which is some seconds of a CPU's work."""
# A larger job has chunks of up to this many times that size, so that a GPU is not held up between them.
_MOST_GROWTH = 16
# Chunks grow only while there are more than this many, which is enough to share among workers.
_ENOUGH_CHUNKS = 64


class Report(BaseModel, frozen=True):
    """What encoding a chunk showed, besides the features."""

    record: dict[str, Any]
    """The encoder's settled record, with its `dim`."""
    precision: str
    """The precision that was used."""
    unreadable: list[int] = []
    """The positions in the chunk of the texts that got a zero vector."""
    too_long: list[int] = []
    """The positions in the chunk of the texts that were cut."""


@dataclass(frozen=True)
class Chunk:
    """Some distinct images, or some distinct texts."""

    modality: Modality
    """Which encoder it needs."""
    entries: Sequence[Any]
    """Each `RawImage`, or each text."""
    file: Location
    """Where its features are saved."""

    def save(self, features: np.ndarray, report: Report) -> None:
        """Keeps the chunk's outcome, so that it survives a crash.

        Args:
            features: A vector for each entry.
            report: What else was found.
        """
        content = io.BytesIO()
        np.savez(content, features=features, report=np.frombuffer(report.model_dump_json().encode(), np.uint8))
        self.file.write(content.getbuffer(), durable=True)

    def saved_report(self) -> Report:
        """The report that `save` kept."""
        return Report.model_validate_json(self._saved("report").tobytes())

    def saved_features(self) -> np.ndarray:
        """The features that `save` kept."""
        return self._saved("features")

    def _saved(self, name: str) -> np.ndarray:
        return np.load(io.BytesIO(self.file.read()), allow_pickle=False)[name]


class Plan:
    """One modality's entries, divided into chunks in which each distinct entry occurs once.

    Args:
        settings: JSON that changes whenever the encoder does, with its `modality`.
        entries: Each `RawImage`, or each text, repeats included.
        contents: For each entry, a string that is equal where their vectors are.
        folder: Where the chunks' features are saved. A file is named by what it holds, so none is ever stale.

    Attributes:
        chunks: What there is to encode.
        size: The number of distinct entries.
        positions: For each given entry, its position among all that the chunks hold.
        repeated: How many distinct entries occur more than once. They come first.
    """

    def __init__(
        self, settings: Mapping[str, Any], entries: Sequence[Any], contents: Sequence[str], folder: Location
    ) -> None:
        counts, entry_of = Counter(contents), dict(zip(contents, entries, strict=True))
        distinct = sorted(counts, key=lambda content: counts[content] == 1)
        position_of = {content: position for position, content in enumerate(distinct)}
        self.size, self.repeated = len(distinct), sum(count > 1 for count in counts.values())
        self.positions = np.array([position_of[content] for content in contents])
        rows = CHUNK_ROWS[settings["modality"]]
        rows *= min(_MOST_GROWTH, 2 ** (self.size // (rows * _ENOUGH_CHUNKS)).bit_length())
        encoder_key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        self.chunks = []
        for start in range(0, self.size, rows):
            some = distinct[start : start + rows]
            file = folder / f"{hashlib.sha256(json.dumps([encoder_key, some]).encode()).hexdigest()}.npz"
            self.chunks.append(Chunk(settings["modality"], [entry_of[content] for content in some], file))


class PlannedVectors:
    """A `Matrix` with a vector for each entry of a plan whose chunks are saved, repeats included.

    Args:
        plan: The plan.
        width: The length of a vector.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, plan: Plan, width: int) -> None:
        self.shape = (len(plan.positions), width)
        self._plan = plan
        self._distinct = Stacked([_SavedFeatures(chunk, width) for chunk in plan.chunks])

    def __getitem__(self, rows: slice) -> np.ndarray:
        positions = self._plan.positions[rows]
        vectors = np.empty((len(positions), self.shape[1]), self.dtype)
        is_repeated = positions < self._plan.repeated
        if is_repeated.any():
            vectors[is_repeated] = self._repeated[positions[is_repeated]]
        # The others lie in the chunks in the order in which they were given.
        if len(others := positions[~is_repeated]):
            vectors[~is_repeated] = self._distinct[others[0] : others[-1] + 1]
        return vectors

    @cached_property
    def _repeated(self) -> np.ndarray:
        """These are asked for in any order, so they are copied to a local file that need not fit in memory."""
        with tempfile.TemporaryFile() as file:
            vectors = np.memmap(file, self.dtype, "w+", shape=(self._plan.repeated, self.shape[1]))
        rows = len(self._plan.chunks[0].entries)
        for start in range(0, len(vectors), rows):
            vectors[start : start + rows] = self._distinct[start : min(start + rows, len(vectors))]
        return vectors


class _SavedFeatures:
    dtype = np.dtype(np.float32)

    def __init__(self, chunk: Chunk, width: int) -> None:
        self._chunk, self.shape = chunk, (len(chunk.entries), width)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._chunk.saved_features()[rows]


def encode_rows(encoder: Encoder, items: Sequence[Sequence[Any]]) -> np.ndarray:
    """Encodes raw entries.

    Args:
        encoder: The encoder of their modality.
        items: Each item's one `RawImage`, or its captions.

    Returns:
        A vector for each image or caption, item after item.
    """
    entries = [entry for item in items for entry in item]
    return encoder.encode(load_images(entries) if encoder.record["modality"] == "image" else entries)
