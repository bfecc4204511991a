"""A stored dataset as a source, so that it can be split anew."""

from dataclasses import dataclass

import numpy as np

from data_loaders.datasets.items import MODALITIES, Items, Modality
from data_loaders.datasets.manifest import to_matrix
from data_loaders.datasets.reader import Dataset
from data_loaders.sources.matrices import Stacked


def stored_items(dataset: Dataset) -> Items:
    manifest = dataset.manifest
    first_row = next(dataset.tables(next(iter(manifest.splits)), rows=np.arange(1)))
    image, text = (
        Stacked(
            [_Features(dataset, split, modality, to_matrix(first_row[modality]).dtype) for split in manifest.splits]
        )
        for modality in MODALITIES
    )
    return Items(
        image=image,
        text=text,
        labels=dataset.labels(),
        ids=dataset.column("id"),
        splits=np.array(dataset.column("split")),
        extras={name: dataset.column(name) for name in dataset.extra_columns()},
        encoders=manifest.encoders,
    )


@dataclass(frozen=True)
class _Features:
    dataset: Dataset
    split: str
    modality: Modality
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self.dataset.split(self.split).rows, self.dataset.dims[self.modality]

    def __getitem__(self, rows: slice) -> np.ndarray:
        tables = self.dataset.tables(self.split, [self.modality], np.arange(*rows.indices(self.shape[0])))
        return np.concatenate([to_matrix(table[self.modality]) for table in tables])
