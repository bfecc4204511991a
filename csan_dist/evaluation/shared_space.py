"""Finds out whether a dataset's image and text features can be compared as they are, like those of CLIP or SigLIP."""

import numpy as np

from csan_dist.evaluation.protocols import has_both_modalities
from data_loaders.datasets.items import MODALITIES
from data_loaders.datasets.reader import Dataset

_PAIRS = 1024
_FEWEST_PAIRS = 16
"""With fewer, unrelated features could pass by luck."""
_FEWEST_COLUMNS = 16
"""No encoder's space is narrower. A few plain measurements can line up without meaning the same."""
_LEAST_AGREEMENT = 0.75
"""Unrelated features have 0.5, and a dual encoder's have 0.9 or more even on aerial photographs."""


def shares_space(dataset: Dataset) -> bool:
    """Whether an image's cosine with its own text usually beats its cosine with another's.

    It is read off training rows, so an encoder's name plays no part. A dataset without any uses its first split.
    """
    if len(set(dataset.dims.values())) > 1 or dataset.dims["image"] < _FEWEST_COLUMNS:
        return False
    split = "train" if "train" in dataset.manifest.splits else next(iter(dataset.manifest.splits))
    rows = np.flatnonzero(has_both_modalities(dataset, split))
    if len(rows) < _FEWEST_PAIRS:
        return False
    # Whole blocks, as single rows from all over a large split would mean reading all of it.
    blocks = rows // dataset.split(split).block_rows
    order = np.random.default_rng(0).permutation(blocks.max() + 1)[blocks].argsort(kind="stable")
    parts = list(dataset.features(split, np.sort(rows[order[:_PAIRS]])))
    image, text = (_unit(np.concatenate([part[modality] for part in parts])) for modality in MODALITIES)
    cosines = image @ text.T
    agreement = 0.5 + np.sign(cosines.diagonal() - cosines).mean() / 2
    return bool(agreement > _LEAST_AGREEMENT)


def _unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-300)
