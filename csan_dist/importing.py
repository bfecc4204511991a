"""Feature files, or a dataset to split anew -> a dataset."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from csan_dist.datasets import DatasetSummary, inspect_dataset
from data_loaders.dataset import Dataset
from data_loaders.labels import Labels
from data_loaders.manifest import MANIFEST
from data_loaders.pairs import Pairs
from data_loaders.sources.names import read_splits
from data_loaders.sources.stored import stored_pairs
from data_loaders.splits import complete_splits
from data_loaders.storage import Address, Location
from data_loaders.writer import write_dataset


def import_dataset(
    sources: Address | Sequence[Address], out: Address, *, splits: Address | None = None, seed: int = 0
) -> DatasetSummary:
    (source,) = [sources] if isinstance(sources, str | os.PathLike) else sources
    given = None
    if (Location.of(source) / MANIFEST).is_file():
        pairs = stored_pairs(Dataset.open(source))
    else:
        file = np.load(source)
        labels = Labels.from_names([[str(name)] for name in file["label"].tolist()])
        ids = list(map(str, file["id"].tolist() if "id" in file else range(len(labels))))
        given = file.get("split")
        pairs = Pairs(file["image"], file["text"], labels, ids, np.empty(0))
    chosen, notes = complete_splits(read_splits(splits, pairs.ids) if splits else given, pairs.labels, seed)
    write_dataset(replace(pairs, splits=chosen, notes=notes), Location.of(out))
    return inspect_dataset(out)
