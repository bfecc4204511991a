"""The one scale on which all encoders' vectors lie."""

from collections.abc import Sequence

import numpy as np

CAPTION_POOLING = "mean of unit vectors, rescaled to unit length"


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths == 0, 1, lengths)).astype(np.float32, copy=False)


def pool_captions(vectors: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """One row for each run of `counts[i]` rows. Rescaled, so that a lone query sentence is as long as a pooled row."""
    return unit_rows(np.add.reduceat(vectors, np.cumsum([0, *counts[:-1]]), axis=0))
