"""MAP, and the other measures that papers report for a split."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from csan_dist.evaluation.ranking import QueryScores, chance_precision, score_queries, shared_products
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Modality, Role
from data_loaders.datasets.labels import Labels

DIRECTIONS: dict[str, tuple[Modality, Modality]] = {"i2t": ("image", "text"), "t2i": ("text", "image")}
"""The query's modality and the gallery's."""
PAPER_CUTOFF = 50
RECALL_CUTOFFS = (1, 5, 10)
_CURVE_POINTS = 40


class Curve(BaseModel, frozen=True):
    """Mean precision and recall of the top `scope` results: precision-scope and precision-recall points."""

    scope: list[int]
    precision: list[float]
    recall: list[float]


class DirectionScores(BaseModel, frozen=True):
    map_at: dict[int, float]
    pair_recall_at: dict[int, float]
    map_per_class: dict[str, float]
    curve: Curve


class Scores(BaseModel, frozen=True):
    map: float
    map_i2t: float
    map_t2i: float
    map50_i2t: float
    map50_t2i: float
    gallery_size: int
    chance: float
    """The MAP of a random ranking."""
    unlabelled: int
    """Rows left out, as nothing can be said of their relevance."""
    fingerprint: str
    i2t: DirectionScores
    t2i: DirectionScores
    by_pair: list[float] = Field(default=[], exclude=True, repr=False)
    """Each pair's AP, as the mean of both directions. Not stored."""

    def headline(self) -> dict[str, float]:
        """The plain numbers, under names that MLflow accepts."""
        numbers = self.model_dump(include={"map", "map_i2t", "map_t2i", "chance", "gallery_size"})
        for name, direction in (("i2t", self.i2t), ("t2i", self.t2i)):
            numbers |= {f"map{k}_{name}": value for k, value in direction.map_at.items()}
            numbers |= {f"recall{k}_{name}": value for k, value in direction.pair_recall_at.items()}
        return numbers


def mean_average_precision(
    queries: ArrayLike, gallery: ArrayLike, query_labels: ArrayLike, gallery_labels: ArrayLike, k: int | None = None
) -> float:
    """MAP of ranking the gallery by inner product, over all results or the top k.

    Labels are a class per row, or multi-hot rows; an item is relevant if it shares a class with the query. Ties count
    as the mean over their orders. AP@k divides by the hits in the top k, and is 0 with none. A query with no relevant
    item in the gallery is left out.
    """
    cutoffs = check_cutoffs([] if k is None else [k])
    query_vectors, gallery_vectors = _as_vectors(queries, gallery)
    codes = _as_codes(np.asarray(query_labels), np.asarray(gallery_labels), len(query_vectors), len(gallery_vectors))
    scores = score_queries(query_vectors, gallery_vectors, *codes, cutoffs=cutoffs)
    if not scores.relevant.any():
        raise UserError("No query shares a class with any gallery item, so MAP is undefined.")
    return float(np.nanmean(scores.average_precision if k is None else scores.average_precision_at))


def check_cutoffs(cutoffs: Sequence[int]) -> list[int]:
    for k in cutoffs:
        if not isinstance(k, Integral) or k < 1:
            raise UserError(f"k must be a whole number of at least 1, not {k}.")
    return sorted({int(k) for k in cutoffs})


def score_split(
    vectors: Callable[[Modality, Role], np.ndarray],
    labels: Labels,
    *,
    has_roles: bool,
    cutoffs: Sequence[int] = (),
    unlabelled: int,
    fingerprint: str,
) -> Scores:
    """Every measure in both directions. `vectors` gives a modality's rows, which depend on the role if `has_roles`."""
    size = len(labels)
    cutoffs = check_cutoffs([PAPER_CUTOFF, *cutoffs])
    spread = [np.geomspace(1, size, _CURVE_POINTS // 2), np.linspace(1, size, _CURVE_POINTS // 2)]
    scopes = np.unique(np.concatenate(spread).round().astype(int)).tolist()
    score = partial(score_queries, query_codes=labels.codes, gallery_codes=labels.codes, pairs=np.arange(size))
    images, texts = vectors("image", "query"), vectors("text", "gallery")
    forward, backward = (np.inner, np.inner) if has_roles else shared_products(images, texts)
    ranked = {"i2t": score(images, texts, cutoffs=cutoffs, scopes=scopes, product=forward)}
    if has_roles:
        images, texts = vectors("image", "gallery"), vectors("text", "query")
    ranked["t2i"] = score(texts, images, cutoffs=cutoffs, scopes=scopes, product=backward)
    i2t, t2i = (_summarise(ranked[name], labels, cutoffs, scopes) for name in DIRECTIONS)
    map_i2t, map_t2i = (float(ranked[name].average_precision.mean()) for name in DIRECTIONS)
    return Scores(
        map=(map_i2t + map_t2i) / 2,
        map_i2t=map_i2t,
        map_t2i=map_t2i,
        map50_i2t=i2t.map_at[PAPER_CUTOFF],
        map50_t2i=t2i.map_at[PAPER_CUTOFF],
        gallery_size=size,
        chance=float(chance_precision(ranked["i2t"].relevant, size).mean()),
        unlabelled=unlabelled,
        fingerprint=fingerprint,
        i2t=i2t,
        t2i=t2i,
        by_pair=np.mean([scores.average_precision for scores in ranked.values()], axis=0).tolist(),
    )


def _summarise(scores: QueryScores, labels: Labels, cutoffs: list[int], scopes: list[int]) -> DirectionScores:
    rows, places = np.nonzero(labels.codes >= 0)
    sums = np.bincount(labels.codes[rows, places], scores.average_precision[rows], len(labels.classes))
    by_class = zip(labels.classes, sums, labels.counts(), strict=True)
    return DirectionScores(
        map_at=dict(zip(cutoffs, scores.average_precision_at.mean(axis=0).tolist(), strict=True)),
        pair_recall_at={k: scores.pair_recall(k) for k in RECALL_CUTOFFS},
        map_per_class={name: total / count for name, total, count in by_class if count},
        curve=Curve(
            scope=scopes,
            precision=(scores.hits_within.mean(axis=0) / scopes).tolist(),
            recall=(scores.hits_within / scores.relevant[:, None]).mean(axis=0).tolist(),
        ),
    )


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
