"""Turns features and tags into what the information bottleneck takes: a distribution for each image."""

from typing import Literal

import numpy as np
from scipy import sparse

from data_loaders.datasets.items import Modality
from data_loaders.datasets.manifest import to_matrix
from data_loaders.datasets.reader import Dataset

Expansion = Literal["words", "images", "none"]
MOST_COLUMNS = 2000
SHARPNESS = 12
"""Unrelated words have a similarity of about 0.25, and there are so many that they would drown the related ones."""
_ROWS_AT_ONCE = 1024


def stored_distributions(dataset: Dataset, modality: Modality) -> tuple[np.ndarray, bool]:
    """And whether any value was negative. Then each feature is centred, and parted into what lies above and below."""
    splits = dataset.manifest.splits
    rows, start = np.empty((sum(split.rows for split in splits.values()), dataset.dims[modality]), np.float32), 0
    for table in (table for split in splits for table in dataset.tables(split, [modality])):
        rows[start : start + len(table)] = to_matrix(table[modality])
        start += len(table)
    if rows.min() >= 0:
        return as_distributions(rows), False
    return as_distributions(above_and_below(rows)), True


def above_and_below(rows: np.ndarray) -> np.ndarray:
    """An all-zero row stays so: it stands for missing features. Overwrites `rows`."""
    present = rows.any(axis=1)
    rows *= 0.5  # So that no difference overflows.
    rows -= (rows.sum(axis=0, dtype=np.float64) / present.sum()).astype(np.float32)
    rows[~present] = 0
    parts = np.empty((len(rows), 2, rows.shape[1]), np.float32)
    np.maximum(rows, 0, out=parts[:, 0])
    np.subtract(parts[:, 0], rows, out=parts[:, 1])
    return parts.reshape(len(rows), -1)


def as_distributions(rows: np.ndarray) -> np.ndarray:
    """In place."""
    totals = rows.sum(axis=1, keepdims=True, dtype=np.float64)
    return np.divide(rows, totals, out=rows, where=totals > 0, casting="same_kind")


def expanded(counts: sparse.csr_array, similarities: np.ndarray, expansion: Expansion) -> np.ndarray:
    """Each image's similarity to each single word, or as in the paper to each of a fixed sample of the images.

    `similarities` has a row for each word of `counts`, and a column for each of the first ones.
    """
    columns = similarities.shape[1]
    if expansion == "words":
        return tag_similarities(counts, sparse.eye_array(columns, dtype=np.float32).tocsr(), similarities**SHARPNESS)
    sample = np.sort(np.random.default_rng(0).permutation(counts.shape[0])[:MOST_COLUMNS])
    return tag_similarities(counts, counts[sample][:, :columns], similarities)


def tag_similarities(counts: sparse.csr_array, references: sparse.csr_array, similarities: np.ndarray) -> np.ndarray:
    """Eq. 2, of each image to each reference: every tag's best match among the other's tags, both ways, halved."""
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
