"""Decides whether vectors in a lower precision can stand in for those in float32."""

import numpy as np

LEAST_COSINE = 0.99
"""The mean cosine with the float32 vectors that a precision must reach."""
MOST_ERROR_OVER_SPREAD = 0.1
"""Some encoders put all items close together, and then even a high cosine can hide an error that reorders them."""


def is_faithful(vectors: np.ndarray, reference: np.ndarray) -> bool:
    """Compares two encodings of the same items.

    Args:
        vectors: Unit rows in the lower precision.
        reference: Unit rows in float32, of which there is at least one.

    Returns:
        Whether the error is small in itself, and small beside the distances between different items.
    """
    error = 1 - np.mean(np.sum(vectors * reference, axis=1))
    distinct = np.unique(reference, axis=0)
    distances = 1 - (distinct @ distinct.T)[np.triu_indices(len(distinct), 1)]
    spread = distances.mean() if len(distances) else np.inf
    return bool(error <= min(1 - LEAST_COSINE, MOST_ERROR_OVER_SPREAD * spread))
