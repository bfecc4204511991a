"""What a stored dataset holds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from csan_dist.api.arguments import checked
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import MODALITIES
from data_loaders.datasets.reader import Dataset

if TYPE_CHECKING:
    import pandas as pd

# About two lines of names. The field `classes` has them all.
CLASSES_SHOWN = 20
_PIXELS_A_FACT = 28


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
    precisions: dict[str, str]
    """Per modality, the precision in which that encoder ran."""
    notes: list[str]
    """What was decided on the user's behalf when it was made."""

    def facts(self) -> list[tuple[str, str]]:
        """Put the summary into words.

        Returns:
            The name and the text of each fact, without those that do not apply to the dataset.
        """
        names = ", ".join(self.classes[:CLASSES_SHOWN]) + (", ..." if len(self.classes) > CLASSES_SHOWN else "")
        classes = f"{len(self.classes)}{', several a row' if self.multi_label else ''}: {names}"
        items = ", ".join(f"{rows:,} {name}" for name, rows in self.splits.items())
        lacking = {
            "unlabelled": self.unlabelled,
            "without an image": self.without_image,
            "without text": self.without_text,
        }
        incomplete = ", ".join(f"{count:,} {what}" for what, count in lacking.items() if count)
        captions = f"{self.captions:,}, up to {self.most_captions:,} an item"
        fields = [
            ("Dataset", self.dataset),
            ("Items", f"{items} ({incomplete})" if incomplete else items),
            ("Captions", captions if self.most_captions > 1 else ""),
            ("Dimensions", f"{self.image_dim} image, {self.text_dim} text"),
            ("Encoded in", ", ".join(f"{used} ({modality}s)" for modality, used in self.precisions.items())),
            ("Classes", classes if self.classes else "none"),
            ("Columns", ", ".join(self.columns)),
            ("Stored", f"{self.bytes / 1e6:,.1f} MB in {self.shards} shards"),
            ("Fingerprint", self.fingerprint),
            *(("Note", note) for note in self.notes),
        ]
        return [(name, text) for name, text in fields if text]

    def to_frame(self) -> pd.DataFrame:
        """Read the dataset's items, without their vectors.

        Returns:
            A row for each item, with its `id`, `label` and `split`, and the further columns that were kept.
        """
        dataset, names = Dataset.open(self.dataset), ["id", "label", "split", *self.columns]
        return pa.concat_tables(table for split in self.splits for table in dataset.tables(split, names)).to_pandas()

    def _repr_html_(self) -> str:
        from csan_dist.reports.inline import inline  # A terminal does without templates.
        from csan_dist.reports.page import Section

        facts = self.facts()
        return inline("Dataset", [Section("What it holds", table=facts)], _PIXELS_A_FACT * len(facts))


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
        **manifest.model_dump(
            include={"image_dim", "text_dim", "classes", "multi_label", "encoders", "precisions", "notes"}
        ),
    )
