"""A stored dataset as a source, so that it can be split anew."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from data_loaders.dataset import Dataset
from data_loaders.labels import Labels
from data_loaders.manifest import to_matrix
from data_loaders.pairs import MODALITIES, Modality, Pairs
from data_loaders.sources.matrices import Stacked

_STANDARD_COLUMNS = {"id", "image", "text", "label", "split"}


def stored_pairs(dataset: Dataset) -> Pairs:
    manifest = dataset.manifest
    first_row = next(dataset.tables(next(iter(manifest.splits)), rows=np.arange(1)))
    extras = [name for name in first_row.column_names if name not in _STANDARD_COLUMNS]
    table = pa.concat_tables(
        table for split in manifest.splits for table in dataset.tables(split, ["id", "split", *extras])
    )
    image, text = (
        Stacked(
            [_Features(dataset, split, modality, to_matrix(first_row[modality]).dtype) for split in manifest.splits]
        )
        for modality in MODALITIES
    )
    names = [row for split in manifest.splits for row in dataset.labels(split).names()]
    return Pairs(
        image=image,
        text=text,
        labels=Labels.from_names(names, manifest.classes),
        ids=table["id"].to_pylist(),
        splits=np.array(table["split"].to_pylist()),
        extras={name: table[name].to_pylist() for name in extras},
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
