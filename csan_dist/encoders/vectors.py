"""The one scale on which all encoders' vectors lie."""

import numpy as np

CAPTION_POOLING = "mean of unit vectors, rescaled to unit length"
"""How a dataset's `text` column follows from the captions' vectors, as the text encoder's record states it."""


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors to unit length.

    Args:
        vectors: A vector a row.

    Returns:
        The scaled rows as float32. A zero row stays zero.
    """
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths == 0, 1, lengths)).astype(np.float32, copy=False)
