"""Turns features and tags into what the information bottleneck takes: a distribution for each image."""

import itertools
from typing import Any, Literal

import numpy as np
from scipy import sparse

from data_loaders.datasets.columns import to_matrix
from data_loaders.datasets.items import Modality
from data_loaders.datasets.reader import Dataset

Expansion = Literal["words", "images", "none"]
MOST_COLUMNS = 2000
"""Tags are expanded to at most this many columns, which makes them about as wide as image features."""
SHARPNESS = 12
"""The power that similarities are raised to. The many unrelated words, at about 0.25, would drown the related ones."""
# Working in blocks keeps the intermediate matrices at some megabytes.
_ROWS_AT_ONCE = 1024


def has_image(dataset: Dataset) -> np.ndarray:
    """Find the items to cluster. A text that has no image is not one of them.

    Args:
        dataset: The dataset.

    Returns:
        Whether each item has an image, split after split.
    """
    return np.concatenate([dataset.vector_counts(split, "image") > 0 for split in dataset.manifest.splits])


def image_column(dataset: Dataset, name: str) -> list[Any]:
    """Read a column of the items to cluster.

    Args:
        dataset: The dataset.
        name: The column's name.

    Returns:
        A value for each item that has an image, split after split.
    """
    return list(itertools.compress(dataset.column(name), has_image(dataset)))


def stored_distributions(dataset: Dataset, modality: Modality) -> tuple[np.ndarray, bool]:
    """Read one modality's features as distributions.

    Args:
        dataset: The dataset.
        modality: Whose features to read.

    Returns:
        A row for each item that has an image, which is zero if the item lacks the modality. And whether any feature
        was negative, so that the rows went through `above_and_below`.
    """
    rows, start = np.empty((has_image(dataset).sum(), dataset.dims[modality]), np.float32), 0
    for split in dataset.manifest.splits:
        for table in dataset.tables(split, [modality], np.flatnonzero(dataset.vector_counts(split, "image"))):
            rows[start : start + len(table)] = to_matrix(table[modality])
            start += len(table)
    if rows.min() >= 0:
        return as_distributions(rows), False
    return as_distributions(above_and_below(rows)), True


def above_and_below(rows: np.ndarray) -> np.ndarray:
    """Make signed features non-negative.

    Args:
        rows: A vector a row. It is overwritten. An all-zero row stands for missing features, and stays zero.

    Returns:
        Twice the columns: how far each feature lies above its mean, and how far below.
    """
    present = rows.any(axis=1)
    rows *= 0.5  # Halving keeps the differences below from overflowing.
    rows -= (rows.sum(axis=0, dtype=np.float64) / present.sum()).astype(np.float32)
    rows[~present] = 0
    parts = np.empty((len(rows), 2, rows.shape[1]), np.float32)
    np.maximum(rows, 0, out=parts[:, 0])
    np.subtract(parts[:, 0], rows, out=parts[:, 1])
    return parts.reshape(len(rows), -1)


def as_distributions(rows: np.ndarray) -> np.ndarray:
    """Scale rows to a sum of one, in place.

    Args:
        rows: Non-negative features. An all-zero row stays zero.

    Returns:
        The same array.
    """
    totals = rows.sum(axis=1, keepdims=True, dtype=np.float64)
    return np.divide(rows, totals, out=rows, where=totals > 0, casting="same_kind")


def expanded(counts: sparse.csr_array, similarities: np.ndarray, expansion: Expansion) -> np.ndarray:
    """Expand the images' tags by the similarity of words.

    Args:
        counts: For each image and word, how many of the image's texts hold the word.
        similarities: A row for each word of `counts`, and a column for each of the first ones.
        expansion: "words", or "images" as in the paper.

    Returns:
        Each image's similarity to each of those first words, or to each of a fixed sample of the images.
    """
    columns = similarities.shape[1]
    if expansion == "words":
        return tag_similarities(counts, sparse.eye_array(columns, dtype=np.float32).tocsr(), similarities**SHARPNESS)
    sample = np.sort(np.random.default_rng(0).permutation(counts.shape[0])[:MOST_COLUMNS])
    return tag_similarities(counts, counts[sample][:, :columns], similarities)


def tag_similarities(counts: sparse.csr_array, references: sparse.csr_array, similarities: np.ndarray) -> np.ndarray:
    """Compute Eq. 2: sum every tag's best match among the other side's tags, both ways, and halve it.

    Args:
        counts: The images' word counts.
        references: The word counts of what they are compared with.
        similarities: A row for each word of `counts`, and a column for each word of `references`.

    Returns:
        The similarity of each image to each reference.
    """
    in_references = np.ascontiguousarray(_best_matches(references, np.ascontiguousarray(similarities.T)).T)
    result = np.empty((counts.shape[0], references.shape[0]), np.float32)
    for start in range(0, len(result), _ROWS_AT_ONCE):
        some = counts[start : start + _ROWS_AT_ONCE]
        result[start : start + _ROWS_AT_ONCE] = (
            some @ in_references + _best_matches(some, similarities) @ references.T
        ) / 2
    return result


def _best_matches(counts: sparse.csr_array, similarities: np.ndarray) -> np.ndarray:
    rows = np.split(counts.indices, counts.indptr[1:-1])
    return np.array([similarities[words].max(axis=0, initial=0) for words in rows])
