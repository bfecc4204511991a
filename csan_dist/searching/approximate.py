"""A FAISS inverted file over a large gallery, set to the cheapest search that still finds what exact search does."""

import math
from types import ModuleType
from typing import Any

import numpy as np

from csan_dist.searching.nearest import top_k
from data_loaders.common.errors import needs_extra

WANTED_RECALL = 0.98
_CHECKED_QUERIES = 500


def build(gallery: np.ndarray, queries: np.ndarray) -> tuple[memoryview, float]:
    """The serialised index, and its recall@10 on a sample of `queries`."""
    faiss, rng = _faiss(), np.random.default_rng(0)
    lists = max(1, min(round(math.sqrt(len(gallery))), len(gallery) // 40))
    index = faiss.index_factory(gallery.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, 64
    index.train(gallery)
    index.add(gallery)
    sample = queries[np.sort(rng.permutation(len(queries))[:_CHECKED_QUERIES])]
    exact, _ = top_k(sample, gallery, 10)
    while (reached := recall(index.search(sample, exact.shape[1])[0], exact)) < WANTED_RECALL and index.nprobe < lists:
        index.nprobe = min(lists, math.ceil(index.nprobe * 1.3))
    return faiss.serialize_index(index).data, reached


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    """The share of results that score as well as the exact k-th. By score, since items that tie are equally right."""
    return float((found >= exact[:, -1:] - 1e-6 * np.abs(exact[:, -1:])).mean())


def load(content: np.ndarray) -> Any:
    return _faiss().deserialize_index(content)


def _faiss() -> ModuleType:
    with needs_extra("faiss"):
        import faiss
    return faiss
