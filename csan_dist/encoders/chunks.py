"""Features encoded a chunk at a time and kept until the dataset is written, so that an interrupted run resumes."""

import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from csan_dist.encoders import Encoder
from csan_dist.encoders.vectors import pool_captions
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Modality

CHUNK_ROWS = 64


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one modality. It reads as a `Matrix` once its features are saved."""

    modality: Modality
    items: Sequence[Sequence[str]]
    """Each row's image path, or its captions."""
    file: Location
    width: int
    dtype: np.dtype = np.dtype(np.float32)  # noqa: RUF009

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.items), self.width

    def save(self, features: np.ndarray) -> None:
        content = io.BytesIO()
        np.save(content, features)
        self.file.write(content.getbuffer(), durable=True)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.load(io.BytesIO(self.file.read()), allow_pickle=False)[rows]


def plan_chunks(
    record: Mapping[str, Any], items: Sequence[Sequence[str]], contents: Sequence[object], folder: Location
) -> list[Chunk]:
    """Files are named by the encoder and the rows' `contents`, so that nothing stale is ever reused."""
    chunks = []
    encoder_key = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    for start in range(0, len(items), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        key = hashlib.sha256(json.dumps([encoder_key, contents[rows]]).encode()).hexdigest()
        chunks.append(Chunk(record["modality"], items[rows], folder / f"{key}.npy", record["dim"]))
    return chunks


def encode_rows(encoder: Encoder, items: Sequence[Sequence[str]]) -> np.ndarray:
    return pool_captions(encoder.encode([item for row in items for item in row]), [len(row) for row in items])
