"""Queries like the real ones, on which an approximate index measures its recall."""

import numpy as np

from csan_dist.searching.gallery_items import Gallery, Indexer
from data_loaders.datasets.items import Modality

SAMPLE_SIZE = 500
"""Enough to measure recall to within half a percent."""


def sampled(count: int, size: int = SAMPLE_SIZE) -> np.ndarray:
    """Up to `size` of the positions below `count`, ascending, and the same each time."""
    return np.sort(np.random.default_rng(0).permutation(count)[:size])


def stand_ins(indexer: Indexer, gallery: Gallery, modality: Modality) -> np.ndarray | None:
    return None
