"""What a stored dataset holds."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from csan_dist.api.arguments import checked
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import MODALITIES
from data_loaders.datasets.reader import Dataset


class DatasetSummary(BaseModel, frozen=True):
    """What a dataset holds."""

    dataset: str
    """Its folder or URI."""
    splits: dict[str, int]
    """The number of items in each split."""
    image_dim: int
    """The length of an image's vector."""
    text_dim: int
    """The length of a text's vector."""
    classes: list[str]
    """The class names, which is an empty list for data without labels."""
    multi_label: bool
    """Whether some item has several classes."""
    unlabelled: int
    """How many items have no class."""
    captions: int
    """How many text vectors all items have together."""
    most_captions: int
    """The largest number of text vectors that one item has."""
    without_image: int
    """How many items have no image."""
    without_text: int
    """How many items have no text."""
    columns: list[str]
    """The further columns that were kept: `caption`, `path` and the user's own."""
    shards: int
    """The number of Parquet files."""
    bytes: int
    """Their total size."""
    fingerprint: str
    """Equal for datasets with the same ids, vectors, labels and splits."""
    encoders: dict[str, Any]
    """Per modality, the record of the encoder that made its features, if `extract` made them."""
    notes: list[str]
    """What was decided on the user's behalf when it was made."""


@checked
def inspect_dataset(dataset: Address | Location, *, verify: bool = False) -> DatasetSummary:
    """Describe a dataset.

    Args:
        dataset: Its folder, or its s3:// or gs:// URI.
        verify: Whether to also read every value back, and compare it with the manifest's checksums.

    Returns:
        What it holds.
    """
    opened = Dataset.open(dataset)
    if verify:
        opened.check(content=True)
    manifest = opened.manifest
    shards = [shard for split in manifest.splits.values() for shard in split.shards]
    images, texts = (
        np.concatenate([opened.vector_counts(split, modality) for split in manifest.splits]) for modality in MODALITIES
    )
    return DatasetSummary(
        dataset=str(opened.location),
        splits={name: split.rows for name, split in manifest.splits.items()},
        unlabelled=int((~opened.labels().labelled).sum()),
        captions=int(texts.sum()),
        most_captions=int(texts.max()),
        without_image=int((images == 0).sum()),
        without_text=int((texts == 0).sum()),
        columns=opened.extra_columns(),
        shards=len(shards),
        bytes=sum(shard.size for shard in shards),
        fingerprint=manifest.fingerprint,
        **manifest.model_dump(include={"image_dim", "text_dim", "classes", "multi_label", "encoders", "notes"}),
    )
