"""A stored dataset as a source, so that it can be split anew."""

import numpy as np
import pyarrow as pa

from data_loaders.datasets.items import MODALITIES, Items, Modality
from data_loaders.datasets.reader import Dataset
from data_loaders.sources.matrices import Stacked


def stored_items(dataset: Dataset) -> Items:
    """Read a dataset as the items that it was written from.

    Args:
        dataset: A stored dataset of any format.

    Returns:
        Its items, split after split. Their vectors are read only when they are asked for.
    """
    manifest = dataset.manifest
    vectors = {modality: [_Vectors(dataset, split, modality) for split in manifest.splits] for modality in MODALITIES}
    extras = {}
    if names := dataset.extra_columns():
        table = pa.concat_tables(table for split in manifest.splits for table in dataset.tables(split, names))
        extras = {name: table[name].combine_chunks() for name in names}
    return Items(
        image=Stacked(vectors["image"]),
        text=Stacked(vectors["text"]),
        labels=dataset.labels(),
        ids=dataset.column("id"),
        splits=np.array(dataset.column("split")),
        extras=extras,
        encoders=manifest.encoders,
        precisions=manifest.precisions,
        counts={modality: np.concatenate([part.counts for part in vectors[modality]]) for modality in manifest.counted},
        split_from=list(dict.fromkeys([*manifest.split_from, manifest.fingerprint])),
    )


class _Vectors:
    """One modality's vectors in one split, as a `Matrix`."""

    def __init__(self, dataset: Dataset, split: str, modality: Modality) -> None:
        self._dataset = dataset
        self._split = split
        self._modality = modality
        self.counts = dataset.vector_counts(split, modality)
        self._first_vector = np.append(0, np.cumsum(self.counts))
        self.shape = (int(self._first_vector[-1]), dataset.dims[modality])
        self.dtype = next(dataset.vectors(split, modality, np.arange(1))).dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        first_item, last_item = self._first_vector.searchsorted([start, stop - 1], side="right") - 1
        parts = self._dataset.vectors(self._split, self._modality, np.arange(first_item, last_item + 1))
        offset = self._first_vector[first_item]
        return np.concatenate(list(parts))[start - offset : stop - offset]
