"""The manifest: the file that describes a stored dataset and lists its shards."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel

from data_loaders.datasets.items import Modality

FORMAT = 2
MANIFEST = "manifest.json"
CHECKSUM_KEY = b"csan.sha256"
# 64 bits are short enough to print, and too many for two datasets to share by chance.
FINGERPRINT_DIGITS = 16


class Shard(BaseModel, frozen=True):
    """One Parquet file of a split."""

    file: str
    """Its name in the dataset's folder."""
    rows: int
    """How many items it holds."""
    size: int
    """Its size in bytes."""
    sha256: str
    """The checksum of its rows, which outlives changes in the Parquet writer. The file's footer repeats it."""


class Split(BaseModel, frozen=True):
    """The files of one split."""

    block_rows: int
    """Rows per Parquet row group: the unit in which workers share the split."""
    shards: list[Shard]
    """Its files, in the order of their rows."""

    @property
    def rows(self) -> int:
        """How many items the split holds."""
        return sum(shard.rows for shard in self.shards)


class Manifest(BaseModel, frozen=True):
    """What a dataset holds. A manifest of format 1 lacks the last four fields, whose defaults describe it."""

    kind: Literal["dataset"] = "dataset"
    """Tells a dataset from the other stored folders."""
    format: int = FORMAT
    """The version of the stored form."""
    image_dim: int
    """The length of an image's vector."""
    text_dim: int
    """The length of a text's vector."""
    classes: list[str]
    """The class names, which is an empty list for data without labels."""
    multi_label: bool
    """Whether some item has several classes, so that the `label` column holds lists."""
    splits: dict[str, Split]
    """The splits that have items."""
    encoders: dict[str, Any] = {}
    """Per modality, the record of the encoder that made its features, if `extract` made them."""
    notes: list[str] = []
    """What was decided on the user's behalf."""
    counted: list[Modality] = []
    """The modalities of which some item has no vector or several, so that the shards hold their counts."""
    pooled: list[Modality] = []
    """The modalities of which some item has several vectors, so that the shards hold each beside the pooled one."""
    split_from: list[str] = []
    """The fingerprints of the datasets that this one was split anew from, the earliest first."""
    precisions: dict[str, str] = {}
    """Per modality, the precision in which its encoder ran. Features of any precision serve the same model."""

    @property
    def fingerprint(self) -> str:
        """Equal for datasets with the same ids, vectors, labels and splits, wherever they are stored."""
        checksums = {name: [shard.sha256 for shard in split.shards] for name, split in self.splits.items()}
        content = json.dumps([self.classes, checksums], sort_keys=True).encode()
        return hashlib.sha256(content).hexdigest()[:FINGERPRINT_DIGITS]
