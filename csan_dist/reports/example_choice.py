"""Searches a split's images with its captions, and picks the searches that are worth a look."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from csan_dist.evaluation.evaluator import Evaluator, Vectors
from csan_dist.evaluation.protocols import Protocol, Protocols, Side
from csan_dist.evaluation.ranking import Wanted
from csan_dist.training.choosing import fixed_sample
from data_loaders.datasets.labels import NO_CLASS
from data_loaders.datasets.reader import Dataset

RESULTS_SHOWN = 5
"""Two rows of this many pictures fit side by side on a laptop's screen."""
MOST_GALLERY_ITEMS = 2000
"""Larger splits are sampled, so that a report embeds its examples within about a second."""
MOST_QUERY_ITEMS = 400
"""The captions of this many items are plenty to find a few telling searches among."""


@dataclass(frozen=True)
class Examples:
    """The searches that went best and worst, as positions among a protocol's queries."""

    best: list[int]
    """The most improved first, or without a baseline the best."""
    worst: list[int]
    """The most harmed first, or without a baseline the worst."""
    searches: int
    """How many searches had something right to find."""
    improved: int = 0
    """How many of them have a higher average precision than the baseline's. 0 without a baseline."""
    harmed: int = 0
    """How many have a lower one."""


def caption_protocols(dataset: Dataset, split: str) -> dict[str, Protocol]:
    """The ways in which single captions can search images, with a bounded number of each.

    Args:
        dataset: The dataset.
        split: The split whose captions query.

    Returns:
        For `map` and `mean_recall`, as far as the split allows them, the protocol that says what is right.
    """
    protocols = Protocols(dataset, split, fixed_sample(np.arange(dataset.split(split).rows), MOST_GALLERY_ITEMS))
    whole = {"map": protocols.by_class(each_caption=True).get("t2i"), "mean_recall": protocols.by_item().get("t2i")}
    return {
        measure: Protocol(_sampled(one.queries, MOST_QUERY_ITEMS), _sampled(one.gallery, MOST_GALLERY_ITEMS))
        for measure, one in whole.items()
        if one
    }


def choose_examples(protocol: Protocol, model: Vectors, baseline: Vectors | None, count: int) -> Examples:
    """Orders searches by how many of the results shown are right, and then by average precision.

    Args:
        protocol: The searches.
        model: The model's vectors.
        baseline: The untrained model's, whose figures are subtracted. None to judge the model alone.
        count: The most searches to pick at each end.

    Returns:
        Both ends. Within each, no two searches have the same right results.
    """
    hits, precision, has_answer = _measured(protocol, model)
    if baseline:
        plain_hits, plain_precision, _ = _measured(protocol, baseline)
        hits, precision = hits - plain_hits, precision - plain_precision
    worst_first = np.lexsort((precision, hits))
    worst_first = worst_first[has_answer[worst_first]]
    keys = protocol.queries.keys
    if baseline:
        harmed, improved = worst_first[precision[worst_first] < 0], worst_first[precision[worst_first] > 0]
        ends = _varied(improved[::-1], keys, count), _varied(harmed, keys, count)
        return Examples(*ends, len(worst_first), len(improved), len(harmed))
    best = _varied(worst_first[::-1], keys, count)
    imperfect = worst_first[(precision[worst_first] < 1) & ~np.isin(worst_first, best)]
    return Examples(best, _varied(imperfect, keys, count), len(worst_first))


def ranked_gallery(protocol: Protocol, vectors: Vectors, query: int) -> tuple[np.ndarray, np.ndarray]:
    """Runs one search.

    Args:
        protocol: The searches.
        vectors: A model's vectors.
        query: Which of the protocol's queries to run.

    Returns:
        The gallery's items from best to worst, as positions in their split, and whether each is right.
    """
    scores = vectors(protocol.gallery.rows, "gallery") @ vectors(protocol.queries.rows, "query")[query]
    order = scores.argsort(descending=True, stable=True).cpu().numpy()
    keys = protocol.queries.keys[query]
    is_right = np.asarray(np.isin(protocol.gallery.keys, keys[keys != NO_CLASS]).any(axis=1))
    return protocol.gallery.owners[order], is_right[order]


def _measured(protocol: Protocol, vectors: Vectors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each query, its right results among those shown, its average precision, and whether any image is right."""
    wanted = Wanted(precision=True, scopes=[RESULTS_SHOWN])
    measures = Evaluator(vectors).measure({"t2i": protocol}, wanted)["t2i"]
    hits, precision, relevant = (measures[name].cpu().numpy() for name in ("hits_at", "average_precision", "relevant"))
    # Rounded, so that the last digits of a sum do not count as a change.
    return hits[:, 0], precision.astype(np.float32), relevant > 0


def _varied(queries: Iterable[int], keys: np.ndarray, count: int) -> list[int]:
    """The first query of each class or item, as the captions of one would otherwise fill the page."""
    firsts: dict[bytes, int] = {}
    for query in queries:
        firsts.setdefault(keys[query].tobytes(), int(query))
    return list(firsts.values())[:count]


def _sampled(side: Side, most_items: int) -> Side:
    items = fixed_sample(np.array(side.rows.items), most_items)
    is_kept = np.isin(side.owners, items)
    return Side(dataclasses.replace(side.rows, items=tuple(items.tolist())), side.owners[is_kept], side.keys[is_kept])
