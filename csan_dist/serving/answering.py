"""Answers a batch of searches with one pass through each encoder, and one over the gallery."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from csan_dist.searching.index import Index, Query, Results
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Modality


@dataclass(frozen=True)
class Search:
    """One request's queries, which share their options."""

    index: Index
    """The version that is to answer."""
    form: Literal["raw", "id"]
    """Whether the queries are to be encoded, or name indexed items."""
    modality: Modality
    """The queries' modality."""
    queries: Sequence[str] | Sequence[bytes]
    """Texts, image files or ids."""
    k: int
    where: dict[str, list[str]]
    among: Modality | None
    exact: bool


def answer_all(searches: Sequence[Search]) -> list[Results | Exception]:
    """Answers searches as `Index.search` would one by one. A search that fails costs no other its answer."""
    groups = defaultdict(list)
    for position, search in enumerate(searches):
        groups[search.index, search.form, search.modality].append(position)
    outcomes: dict[int, Results | Exception] = {}
    for positions in groups.values():
        outcomes |= zip(positions, _apart_if_need_be([searches[at] for at in positions]), strict=True)
    return [outcomes[position] for position in range(len(searches))]


def _apart_if_need_be(alike: list[Search]) -> Sequence[Results | Exception]:
    try:
        return _together(alike)
    except Exception as error:
        if len(alike) == 1:
            return [error]
    middle = len(alike) // 2
    return [*_apart_if_need_be(alike[:middle]), *_apart_if_need_be(alike[middle:])]


def _together(alike: list[Search]) -> list[Results | UserError]:
    index, modality, is_raw = alike[0].index, alike[0].modality, alike[0].form == "raw"
    pairs = [(search, query) for search in alike for query in search.queries]
    features: np.ndarray | list[None] = [None] * len(pairs)
    if is_raw:
        features = index.encode([query for _, query in pairs], modality)
    queries = [
        Query(modality, row, None if is_raw else str(query), search.k, search.where, search.among, search.exact)
        for (search, query), row in zip(pairs, features, strict=True)
    ]
    answers = iter(index.search_each(queries))
    return [_joined([next(answers) for _ in search.queries]) for search in alike]


def _joined(answers: list[Results | UserError]) -> Results | UserError:
    """Several queries' results as those of one search, in which `Hit.query` numbers them."""
    hits = []
    for number, answer in enumerate(answers):
        if isinstance(answer, UserError):
            return answer
        hits += [hit if hit.query == number else hit.model_copy(update={"query": number}) for hit in answer.results]
        modality = answer.modality
    return Results(modality=modality, results=hits)
