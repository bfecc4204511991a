"""Short hashes of the items that a model was trained on, by which it knows them again in any dataset."""

import zlib

import numpy as np

from csan_dist.models.scaling import NARROW_COLUMNS
from data_loaders.datasets.items import MODALITIES
from data_loaders.datasets.reader import Dataset, Features


def feature_keys(features: Features) -> np.ndarray:
    """An int64 for each item, from its image's features. Ids would not do, since they are often just row numbers.

    Different items may well agree in a few columns, so with narrow image features the text's count too.
    """
    used = MODALITIES if features["image"].shape[1] <= NARROW_COLUMNS else MODALITIES[:1]
    rows = np.concatenate([features[modality] for modality in used], axis=1, dtype=np.float32)
    return _keys([row.data for row in rows])


def caption_keys(dataset: Dataset, split: str) -> np.ndarray | None:
    """An int64 for each item, from its id and captions, if the dataset has those.

    The same image gets slightly different features from each extraction, and these keys outlast that.
    """
    if "caption" not in dataset.extra_columns():
        return None
    pairs = zip(dataset.column("id", split), dataset.column("caption", split), strict=True)
    return _keys([f"{name}\n{caption}".encode() for name, caption in pairs])


def was_trained_on(keys: np.ndarray, dataset: Dataset, split: str) -> np.ndarray:
    """For each item of the split, whether it is among a model's training `keys`."""
    is_known = np.isin(np.concatenate([feature_keys(part) for part in dataset.features(split)]), keys)
    by_caption = caption_keys(dataset, split)
    return is_known if by_caption is None else is_known | np.isin(by_caption, keys)


def _keys(contents: list[memoryview] | list[bytes]) -> np.ndarray:
    """Two different 32-bit checksums side by side. A cryptographic hash would take several times as long."""
    checksums = np.array([(zlib.crc32(content), zlib.adler32(content)) for content in contents], dtype=np.uint32)
    return checksums.reshape(-1, 2).view(np.int64)[:, 0]
