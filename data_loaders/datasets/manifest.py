"""The stored form of a dataset: its manifest, and how rows lie in a Parquet shard."""

import hashlib
import json
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from data_loaders.datasets.items import MODALITIES

FORMAT = 1
MANIFEST = "manifest.json"
CHECKSUM_KEY = b"csan.sha256"


class Shard(BaseModel, frozen=True):
    file: str
    rows: int
    size: int
    sha256: str
    """Of the rows' content, so that it outlives changes in the Parquet writer. The file's footer repeats it."""


class Split(BaseModel, frozen=True):
    block_rows: int
    """Rows per Parquet row group: the unit in which workers share the split."""
    shards: list[Shard]

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)


class Manifest(BaseModel, frozen=True):
    kind: Literal["dataset"] = "dataset"
    format: int = FORMAT
    image_dim: int
    text_dim: int
    classes: list[str]
    multi_label: bool
    splits: dict[str, Split]
    encoders: dict[str, Any] = {}
    notes: list[str] = []

    @property
    def fingerprint(self) -> str:
        """Equal for datasets with the same ids, features, labels and splits, wherever they are stored."""
        checksums = {name: [shard.sha256 for shard in split.shards] for name, split in self.splits.items()}
        return hashlib.sha256(json.dumps([self.classes, checksums], sort_keys=True).encode()).hexdigest()[:16]


def to_column(matrix: np.ndarray) -> pa.FixedSizeListArray:
    element = pa.field("element", pa.from_numpy_dtype(matrix.dtype), nullable=False)
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), type=pa.list_(element, matrix.shape[1]))


def to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    joined = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return np.asarray(joined.flatten().to_numpy()).reshape(-1, column.type.list_size)


def content_checksum(table: pa.Table) -> str:
    digest = hashlib.sha256(json.dumps([table["id"].to_pylist(), table["label"].to_pylist()]).encode())
    for modality in MODALITIES:
        for chunk in table[modality].chunks:
            digest.update(chunk.flatten().to_numpy())
    return digest.hexdigest()
