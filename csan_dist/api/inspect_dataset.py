"""What a stored dataset holds."""

from typing import Any

from pydantic import BaseModel

from csan_dist.api.arguments import checked
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.reader import Dataset


class DatasetSummary(BaseModel, frozen=True):
    dataset: str
    splits: dict[str, int]
    image_dim: int
    text_dim: int
    classes: list[str]
    multi_label: bool
    unlabelled: int
    shards: int
    bytes: int
    fingerprint: str
    encoders: dict[str, Any]
    notes: list[str]


@checked
def inspect_dataset(dataset: Address | Location, *, verify: bool = False) -> DatasetSummary:
    """Describe a dataset. With `verify`, also read every value back and compare it with the manifest's checksums."""
    opened = Dataset.open(dataset)
    if verify:
        opened.check(content=True)
    manifest = opened.manifest
    shards = [shard for split in manifest.splits.values() for shard in split.shards]
    return DatasetSummary(
        dataset=str(opened.location),
        splits={name: split.rows for name, split in manifest.splits.items()},
        unlabelled=int((~opened.labels().labelled).sum()),
        shards=len(shards),
        bytes=sum(shard.size for shard in shards),
        fingerprint=manifest.fingerprint,
        **manifest.model_dump(include={"image_dim", "text_dim", "classes", "multi_label", "encoders", "notes"}),
    )
