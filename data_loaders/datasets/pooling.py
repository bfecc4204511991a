"""The one vector that stands for all of an item's captions."""

import numpy as np


def pool_vectors(vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Average each item's vectors, and rescale the average to their mean length.

    An average is shorter than its parts. Rescaled, it is comparable with a lone query sentence. Zero vectors, such as
    the bag of words of a caption with no known word, do not count towards the mean length.

    Args:
        vectors: The vectors, item after item, with shape (counts.sum(), dimensions).
        counts: How many of them each item has.

    Returns:
        A row per item, which is zero for an item without vectors. Integers that need averaging become float32.
    """
    present = counts > 0
    if counts.max(initial=0) > 1:
        starts = (np.cumsum(counts) - counts)[present]
        precise = vectors.astype(np.float64)
        lengths = np.linalg.norm(precise, axis=1)
        mean_lengths = np.add.reduceat(lengths, starts) / np.maximum(np.add.reduceat(lengths > 0, starts), 1)
        sums = np.add.reduceat(precise, starts, axis=0)
        sum_lengths = np.linalg.norm(sums, axis=1)
        rescaled = sums * (mean_lengths / np.where(sum_lengths == 0, 1, sum_lengths))[:, None]
        # Rescaling can lift a value past the largest that the type holds.
        limits = np.finfo(pooled_dtype(vectors.dtype))
        vectors = rescaled.clip(limits.min, limits.max).astype(limits.dtype)
    if present.all():
        return vectors
    pooled = np.zeros((len(counts), vectors.shape[1]), vectors.dtype)
    pooled[present] = vectors
    return pooled


def pooled_dtype(dtype: np.dtype) -> np.dtype:
    """Choose the type of averaged vectors.

    Args:
        dtype: The type of the vectors that are averaged.

    Returns:
        The same type if it is a floating-point one, and otherwise float32.
    """
    return dtype if dtype.kind == "f" else np.dtype(np.float32)
