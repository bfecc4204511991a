"""Features encoded a chunk at a time and kept until the dataset is written, so that an interrupted run resumes."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from csan_dist.encoders import Encoder
from csan_dist.encoders.checking import load_images
from csan_dist.encoders.vectors import unit_rows
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Modality

# An interruption loses at most a chunk, which is some seconds of a CPU's work.
CHUNK_ROWS = 64


@dataclass(frozen=True)
class Chunk:
    """Consecutive items of one modality. Once its features are saved, it reads as a `Matrix` of all their vectors."""

    modality: Modality
    """Which encoder it needs."""
    items: Sequence[Sequence[Any]]
    """Each item's one `RawImage`, or its captions."""
    file: Location
    """Where its features are saved."""
    width: int
    """The length of a vector."""
    dtype: np.dtype = np.dtype(np.float32)  # noqa: RUF009
    """The type of the vectors."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of vectors, and their length."""
        return sum(map(len, self.items)), self.width

    def save(self, features: np.ndarray) -> None:
        """Keep the chunk's features, so that they survive a crash.

        Args:
            features: What `encode_rows` gave for its items.
        """
        content = io.BytesIO()
        np.save(content, features)
        self.file.write(content.getbuffer(), durable=True)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.load(io.BytesIO(self.file.read()), allow_pickle=False)[rows]


def plan_chunks(
    record: Mapping[str, Any], items: Sequence[Sequence[Any]], contents: Sequence[object], folder: Location
) -> list[Chunk]:
    """Divide items into chunks. A chunk's file is named by the encoder and the contents, so none is ever stale.

    Args:
        record: The encoder's record, with its `modality` and `dim`.
        items: Each item's one `RawImage`, or its captions. No item may be empty.
        contents: For each item, JSON that changes whenever its vectors would.
        folder: Where the chunks' features are saved.

    Returns:
        The chunks in order.
    """
    chunks = []
    encoder_key = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    for start in range(0, len(items), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        key = hashlib.sha256(json.dumps([encoder_key, contents[rows]]).encode()).hexdigest()
        chunks.append(Chunk(record["modality"], items[rows], folder / f"{key}.npy", record["dim"]))
    return chunks


def encode_rows(encoder: Encoder, items: Sequence[Sequence[Any]]) -> np.ndarray:
    """Encode a chunk.

    Args:
        encoder: The encoder of its modality.
        items: Each item's one `RawImage`, or its captions.

    Returns:
        A vector for each image or caption, item after item.
    """
    entries = [entry for item in items for entry in item]
    # Scaling unit vectors again changes their last bits, which are part of a dataset's fingerprint.
    return unit_rows(encoder.encode(load_images(entries) if encoder.record["modality"] == "image" else entries))
