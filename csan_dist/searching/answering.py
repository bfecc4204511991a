"""From queries to hits, within one version of an index."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from csan_dist.searching.filters import Where
from csan_dist.searching.loaded_model import LoadedModel
from csan_dist.searching.nearest import NO_ITEM, as_floats
from csan_dist.searching.results import Hit, Query
from csan_dist.searching.snapshot import Outdated
from csan_dist.searching.version import Version
from data_loaders.common.errors import UserError, unknown
from data_loaders.datasets.items import MODALITIES, OTHER, Modality, Role

MAX_RESULTS = 10_000_000  # Each result is a Python object, and this many take several gigabytes.
_PROJECTS_BY_DIRECTION = ("smdcr",)
"""These methods project an image one way to ask and another way to be found, so its two vectors do not compare."""


@dataclass(frozen=True)
class Request:
    """Queries that are alike in all but their vectors, checked against one version."""

    modality: Modality
    """That of the queries."""
    among: Modality
    """That of the results."""
    k: int
    """The most results for each."""
    passes: np.ndarray | None
    """For each item whether it passes the filter, if there is one."""
    is_exact: bool
    """Whether all vectors are ranked."""
    role: Role
    """Which of a query's vectors it asks with."""
    vectors: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """A row for each query, once they are known."""
    own_items: Sequence[int] = ()
    """Each query's own item, if it is to be left out."""


def checked_request(
    version: Version, modality: Modality, among: Modality | None, k: int, where: Where | None, exact: bool
) -> Request:
    """Refuses what can be refused before anything is encoded. The arguments are those of `Index.search`."""
    for name in (modality, among or modality):
        if name not in MODALITIES:
            raise unknown("modality", str(name), MODALITIES)
    among = among or OTHER[modality]
    if among != modality and version.card.modalities == [modality]:
        raise UserError(f"The index holds no {among}s, only {modality}s. To find those, add --among {modality}.")
    version.vectors(among)
    if not isinstance(k, Integral):
        raise UserError(f"k must be a whole number, not {k!r}.")
    passes = version.items.matching(where)
    is_exact = exact or passes is not None or among not in version.card.approximate_recall
    asks_as_found = among == modality and version.model_card.method in _PROJECTS_BY_DIRECTION
    return Request(
        modality, among, min(k, version.card.items), passes, is_exact, "gallery" if asks_as_found else "query"
    )


def with_ids(request: Request, version: Version, ids: Sequence[str]) -> Request:
    """Gives a request the stored vectors of these items."""
    vectors, items = version.vectors(request.modality), version.items.rows(ids)
    rows = vectors.row_of_item[items]
    if (rows < 0).any():
        raise UserError(f"The item {ids[int(rows.argmin())]!r} has no {request.modality} to ask with.")
    own_items = items if request.among == request.modality else ()
    asking = as_floats(vectors.take(rows, request.role), version.card.width)
    return replace(with_vectors(request, version, asking), own_items=own_items)


def with_features(request: Request, version: Version, loaded: LoadedModel, features: ArrayLike) -> Request:
    """Gives a request the model's vectors for a row of features, or for a matrix of them."""
    vectors = loaded.model(version).embed(features, request.modality, request.role)
    return with_vectors(request, version, np.atleast_2d(vectors))


def requests_of(queries: Sequence[Query], version: Version, loaded: LoadedModel) -> list[Request | UserError]:
    """Makes each query a request with its vector, or says what is wrong with it. Like features are embedded at once."""
    requests = [_or_error(_begun, query, version) for query in queries]
    alike: dict[tuple[Modality, Role], dict[int, Request]] = defaultdict(dict)
    for number, request in enumerate(requests):
        if isinstance(request, Request) and queries[number].features is not None:
            alike[request.modality, request.role][number] = request
    for (modality, role), group in alike.items():
        model, rows = loaded.model(version), cast(Any, [queries[number].features for number in group])
        try:
            vectors = model.embed(rows, modality, role).reshape(len(group), -1)
            done = [
                _or_error(with_vectors, one, version, row[None])
                for one, row in zip(group.values(), vectors, strict=True)
            ]
        except UserError:  # One bad row must not cost the others.
            done = [
                _or_error(with_features, one, version, loaded, row)
                for one, row in zip(group.values(), rows, strict=True)
            ]
        for number, request in zip(group, done, strict=True):
            requests[number] = request
    return requests


def _begun(query: Query, version: Version) -> Request:
    if (query.id is None) == (query.features is None) or np.isscalar(query.features):
        raise UserError("Give one query: an id or a row of features.")
    request = checked_request(version, query.modality, query.among, query.k, query.where, query.exact)
    return request if query.id is None else with_ids(request, version, [str(query.id)])


def _or_error(step: Callable[..., Request], *arguments: object) -> Request | UserError:
    try:
        return step(*arguments)
    except Outdated:
        raise
    except UserError as error:
        return UserError(str(error))  # Its traceback would keep an outdated version's vectors in memory.


def with_vectors(request: Request, version: Version, vectors: np.ndarray) -> Request:
    """Gives a request a vector for each of its queries."""
    if request.k < 1 or not 0 < request.k * len(vectors) <= MAX_RESULTS:
        raise UserError(
            f"Ask for 1 to {MAX_RESULTS:,} results in all, not {request.k} for each of {len(vectors)} queries."
        )
    if request.among == request.modality:
        vectors = vectors.copy()
        vectors[:, version.card.cross_modal_dimensions] = 0
    return replace(request, vectors=vectors)


def answer(version: Version, requests: Sequence[Request]) -> list[list[Hit]]:
    """Ranks the items, in one pass over a modality's vectors for all the requests that can share it.

    Args:
        version: The index.
        requests: Each with its vectors.

    Returns:
        Each request's hits.
    """
    sharing: dict[tuple[Modality, bool], list[int]] = defaultdict(list)
    for number, request in enumerate(requests):
        sharing[request.among, request.is_exact].append(number)
    hits: list[list[Hit]] = [[] for _ in requests]
    for (among, is_exact), numbers in sharing.items():
        group = [requests[number] for number in numbers]
        queries = np.concatenate([request.vectors for request in group])
        k = max(request.k + bool(request.own_items) for request in group)
        scores, found = version.vectors(among).nearest(queries, k, _passes(group, version), exact=is_exact)
        ends = np.cumsum([len(request.vectors) for request in group])[:-1]
        for number, its_scores, its_found in zip(numbers, np.split(scores, ends), np.split(found, ends), strict=True):
            hits[number] = _hits(version, requests[number], its_scores, its_found)
    version.snapshot.check_mapped()
    return hits


def _passes(group: Sequence[Request], version: Version) -> np.ndarray | None:
    if all(request.passes is None for request in group):
        return None
    each = np.stack([np.ones(version.card.items, bool) if one.passes is None else one.passes for one in group])
    return each if len(group) == 1 else each.repeat([len(request.vectors) for request in group], axis=0)


def _hits(version: Version, request: Request, scores: np.ndarray, found: np.ndarray) -> list[Hit]:
    is_shown = found != NO_ITEM
    if request.own_items:
        is_shown &= found != np.array(request.own_items)[:, None]
    is_shown &= is_shown.cumsum(axis=1) <= request.k
    items = found[is_shown].tolist()
    distinct = list(set(items))
    records = dict(zip(distinct, version.items.records(distinct), strict=True))
    return [
        Hit(query=query, score=score, **records[item])
        for query, score, item in zip(is_shown.nonzero()[0].tolist(), scores[is_shown].tolist(), items, strict=True)
    ]
