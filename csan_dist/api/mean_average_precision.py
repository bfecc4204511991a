"""MAP of any vectors, for comparing with models that were made elsewhere."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from csan_dist.evaluation import ranking
from csan_dist.evaluation.evaluator import check_cutoffs, measure_all
from data_loaders.common.errors import UserError
from data_loaders.datasets.labels import Labels


def mean_average_precision(
    queries: ArrayLike,
    gallery: ArrayLike,
    query_labels: ArrayLike,
    gallery_labels: ArrayLike,
    k: int | None = None,
    *,
    exclude_self: bool | None = None,
) -> float:
    """Mean average precision of ranking a gallery by inner product, where a shared class is relevant.

    Ties count as the mean over their orders. A query with no relevant item in the gallery is left out.

    Args:
        queries: Vectors of shape (queries, width), or one vector.
        gallery: Vectors of shape (items, width).
        query_labels: A class for each query, or a multi-hot matrix.
        gallery_labels: The same for the gallery.
        k: Only the top k count. AP then divides by the hits among them, and is 0 with none.
        exclude_self: Whether query i is gallery item i, and must not find itself. By default it is so where the
            queries and the gallery, and their labels, are equal.

    Returns:
        A figure from 0 to 1.

    Example:
        >>> mean_average_precision([[1, 0]], [[2, 0], [1, 0]], ["cat"], ["dog", "cat"])
        0.5
    """
    cutoffs = check_cutoffs([] if k is None else [k])
    vectors = _as_vectors(queries, gallery)
    codes = _as_codes(np.asarray(query_labels), np.asarray(gallery_labels), *map(len, vectors))
    if exclude_self is None:
        exclude_self = len(vectors[0]) > 1 and np.array_equal(*vectors) and np.array_equal(*codes)
    elif exclude_self and len(vectors[0]) != len(vectors[1]):
        raise UserError("exclude_self needs as many queries as gallery items, in the same order.")
    blocks = ranking.distance_blocks(*(torch.from_numpy(np.require(side, requirements="W")) for side in vectors))
    relevance = ranking.Relevance(*(torch.tensor(side, dtype=torch.int64) for side in codes))
    if exclude_self:
        blocks, cutoffs = ranking.without_self(blocks), [min(k, max(1, len(vectors[1]) - 1)) for k in cutoffs]
    measures = measure_all(blocks, relevance, ranking.Wanted(precision=True, cutoffs=cutoffs))
    if not (is_scored := measures["relevant"] > 0).any():
        raise UserError("No query shares a class with any gallery item other than itself, so MAP is undefined.")
    return float(measures["average_precision" if k is None else "average_precision_at"][is_scored].mean())


def _as_vectors(queries: ArrayLike, gallery: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    try:
        first, second = np.atleast_2d(queries), np.asarray(gallery)
        precision = np.result_type(first, second, np.float32)
    except (ValueError, TypeError):
        precision = np.dtype(object)
    if precision.kind != "f":
        raise UserError("Queries and gallery must be rows of numbers, all of one length.")
    if first.ndim != 2 or second.ndim != 2 or first.shape[1] != second.shape[1] or not (first.size and second.size):
        raise UserError(f"Queries {first.shape} and gallery {second.shape} must be non-empty and equally wide.")
    first, second = (np.ascontiguousarray(vectors, precision) for vectors in (first, second))
    peaks = [float(np.maximum(vectors.max(), -vectors.min())) for vectors in (first, second)]
    if not peaks[0] * peaks[1] * first.shape[1] < float(np.finfo(precision).max):
        raise UserError("The vectors hold NaN or infinity, or values so large that their products overflow.")
    return first, second


def _as_codes(
    query_labels: np.ndarray, gallery_labels: np.ndarray, queries: int, items: int
) -> tuple[np.ndarray, np.ndarray]:
    shaped = []
    for name, labels, rows in (("query", query_labels, queries), ("gallery", gallery_labels, items)):
        if labels.size != rows and (rows > 1 or labels.ndim > 2) and labels.shape[:-1] != (rows,):
            raise UserError(f"There are {rows} {name} vectors, but the {name} labels have shape {labels.shape}.")
        shaped.append(labels.reshape(rows, -1))
    if shaped[0].shape[1] != shaped[1].shape[1]:
        raise UserError(f"Query labels {query_labels.shape} and gallery labels {gallery_labels.shape} differ in width.")
    joined = np.concatenate(shaped)
    if joined.shape[1] > 1:
        codes = Labels.from_indicators(joined).codes
    else:
        codes = np.unique(joined, return_inverse=True)[1].reshape(-1, 1).astype(np.int32)
    return codes[:queries], codes[queries:]
