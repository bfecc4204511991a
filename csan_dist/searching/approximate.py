"""A FAISS inverted file over a large gallery, set to the cheapest search that still finds what exact search does."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from csan_dist.searching.nearest import top_k
from data_loaders.common.errors import needs_extra

WANTED_RECALL = 0.98  # On average, one query in five then misses one of its top 10.
_RECALL_CUTOFF = 10  # The default number of results.
_MIN_ITEMS_PER_LIST = 40  # FAISS advises at least 39 points for each k-means centroid.
_TRAINING_ITEMS_PER_LIST = 64  # A quarter of FAISS's default, to build faster. Recall is measured afterwards anyway.
_PROBE_GROWTH = 1.3  # The number of probes ends at most this factor above the fewest that would do.
_TIE_TOLERANCE = 1e-6  # FAISS and NumPy add in different orders, so equal scores differ by float32 rounding.


def build(gallery: np.ndarray, queries: Sequence[np.ndarray]) -> tuple[memoryview, float]:
    """Builds the inverted file, and sets how many of its lists a search probes.

    Args:
        gallery: The float32 vectors to index.
        queries: A sample of vectors for each kind of query that is expected.

    Returns:
        The serialised index, and its recall@10 for the kind of query that fares worst.
    """
    faiss = _faiss()
    lists = max(1, min(round(math.sqrt(len(gallery))), len(gallery) // _MIN_ITEMS_PER_LIST))
    index = faiss.index_factory(gallery.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 1, _TRAINING_ITEMS_PER_LIST
    index.train(gallery)
    index.add(gallery)
    exact = [top_k(sample, gallery, _RECALL_CUTOFF)[0] for sample in queries]

    def reached(kind: int) -> float:
        return recall(index.search(queries[kind], exact[kind].shape[1])[0], exact[kind])

    for kind in range(len(queries)):
        while index.nprobe < lists and reached(kind) < WANTED_RECALL:
            index.nprobe = min(lists, math.ceil(index.nprobe * _PROBE_GROWTH))
    return faiss.serialize_index(index).data, min(map(reached, range(len(queries))))


def recall(found: np.ndarray, exact: np.ndarray) -> float:
    """The share of results that score as well as the exact k-th. It goes by score, since tied items are equally right.

    Args:
        found: The scores of an approximate search, of shape (queries, k).
        exact: The scores of the exact search, best first, of the same shape.
    """
    return float((found >= exact[:, -1:] - _TIE_TOLERANCE * np.abs(exact[:, -1:])).mean())


def load(content: np.ndarray) -> Any:
    """The FAISS index that `build` serialised.

    Args:
        content: Its bytes, as a uint8 array.
    """
    return _faiss().deserialize_index(content)


def search(index: Any, queries: np.ndarray, k: int, live: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Searches the inverted file.

    Args:
        index: What `load` gave.
        queries: Vectors of shape (queries, width).
        k: The number of results for each query.
        live: For each indexed vector whether it may be found, unless all may.

    Returns:
        The scores and the rows, best first. Rows are -1 where the probed lists held too few.
    """
    faiss, params = _faiss(), None
    if live is not None:
        bitmap = np.packbits(live, bitorder="little")
        params = faiss.SearchParametersIVF(sel=faiss.IDSelectorBitmap(bitmap), nprobe=index.nprobe)
    scores, rows = index.search(queries, k, params=params)
    return scores, rows


def _faiss() -> ModuleType:
    with needs_extra("faiss"):
        import faiss
    return faiss
