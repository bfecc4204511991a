"""A stored index and its queries. A search by id imports neither torch nor MLflow, and so answers at once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike

from csan_dist.runtime.devices import Device
from csan_dist.searching.answering import Request, answer, checked_request, requests_of, with_features, with_ids
from csan_dist.searching.card import IndexCard
from csan_dist.searching.filters import Where
from csan_dist.searching.loaded_model import LoadedModel
from csan_dist.searching.pictures import picture_bytes
from csan_dist.searching.results import Hit, Query, Results
from csan_dist.searching.snapshot import Outdated
from csan_dist.searching.version import ATTEMPTS, Version
from data_loaders.common.errors import UserError, unknown
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import MODALITIES, Modality

if TYPE_CHECKING:
    from PIL.Image import Image

    from csan_dist.models.saved import RetrievalModel
    from csan_dist.searching.editing import NewItems

    ImageQuery = Address | bytes | Image

__all__ = ["Hit", "Index", "IndexCard", "Query", "Results"]

Answer = TypeVar("Answer")


class Index:
    """A stored index, opened for many searches from any number of threads. Its parts are loaded on first use.

    Each call answers from one version, which is the one that was opened; `latest` gives the newest. Only if a call
    needs a file that updates have cleared away since does the index move on to the newest by itself.

    Args:
        index: The folder or URI that `build_index` wrote.
        device: Where queries are encoded and embedded: "auto", "cpu" or "gpu".
    """

    results_type: type[Results] = Results
    """The class of what `search` returns. The public `Index` names one that notebooks can show."""

    def __init__(self, index: Address | Location, *, device: Device = "auto") -> None:
        if device not in get_args(Device):
            raise unknown("device", str(device), get_args(Device))
        self._device, self._is_preloaded = device, False
        self._version = Version.open(Location.of(index))
        self._loaded = LoadedModel(device)

    @property
    def card(self) -> IndexCard:
        """What describes the index."""
        return self._version.card

    @property
    def model(self) -> RetrievalModel:
        """The index's own copy of the model that built it."""
        return self.read(self._loaded.model)

    def check_built_by(self, model: RetrievalModel) -> None:
        """Refuses any model but the one that built the index.

        Args:
            model: The model that the caller expects.
        """
        self._version.check_built_by(model)

    def search(
        self,
        *,
        text: str | Sequence[str] | None = None,
        image: ImageQuery | Sequence[ImageQuery] | None = None,
        id: str | Sequence[str] | None = None,
        features: ArrayLike | None = None,
        modality: Modality | None = None,
        k: int = 10,
        exact: bool = False,
        where: Where | None = None,
        among: Modality | None = None,
    ) -> Results:
        """Finds the items that fit a query best. Give one of `text`, `image`, `id` and `features`.

        Args:
            text: A sentence, or a list of them.
            image: An image, as a file's path, a PIL image or a file's bytes, or a list of them.
            id: The id of an indexed item to ask with, or a list of them.
            features: A row of features to ask with, or a matrix of such rows.
            modality: Whether `id` or `features` stands for images or for texts.
            k: The most results for each query.
            exact: Whether to ignore the approximate index, if there is one. A search with a filter always does.
            where: For each column to filter by, a value or a list of values, as in `{"colour": ["red", "blue"]}`.
            among: The modality of the results, by default the other one. Within its own, an id does not find itself.

        Returns:
            The best k items for each query. `Hit.query` says which query a hit answers.
        """
        if sum(query is not None for query in (text, image, id, features)) != 1:
            raise UserError("Give one query: a text, an image, an id or features.")
        if modality not in (None, *MODALITIES):
            raise unknown("modality", str(modality), MODALITIES)
        asked = "text" if text is not None else "image" if image is not None else modality
        if asked is None:
            raise UserError("Say whether the query is an image or a text: --from image, or --from text.")
        queries = [] if features is not None else as_list(next(one for one in (text, image, id) if one is not None))

        def search_in(version: Version) -> Results:
            request = checked_request(version, asked, among, k, where, exact)
            if id is not None:
                request = with_ids(request, version, list(map(str, queries)))
            else:
                rows = self._loaded.encode(version, queries, asked) if features is None else features
                request = with_features(request, version, self._loaded, rows)
            return self.results_type(modality=request.among, results=answer(version, [request])[0])

        return self.read(search_in)

    def encode(self, queries: Sequence[str] | Sequence[ImageQuery], modality: Modality) -> np.ndarray:
        """Turns raw queries into features, and refuses them all if one is bad.

        Args:
            queries: Sentences, or images as `search` takes them.
            modality: Which of the two they are.

        Returns:
            A row of features for each.
        """
        if modality not in MODALITIES:
            raise unknown("modality", str(modality), MODALITIES)
        listed = as_list(queries)
        return self.read(lambda version: self._loaded.encode(version, listed, modality))

    def search_each(self, queries: Sequence[Query]) -> list[Results | UserError]:
        """Answers queries that differ in their options, in one pass over the vectors for all that can share it.

        Args:
            queries: The queries.

        Returns:
            For each its results, or the error that `search` would have raised.
        """

        def search_in(version: Version) -> list[Results | UserError]:
            requests = requests_of(queries, version, self._loaded)
            hits = iter(answer(version, [request for request in requests if isinstance(request, Request)]))
            return [
                one if isinstance(one, UserError) else self.results_type(modality=one.among, results=next(hits))
                for one in requests
            ]

        return self.read(search_in)

    def items(self, ids: str | Sequence[str]) -> list[dict[str, Any]]:
        """Looks items up. An unknown id is refused.

        Args:
            ids: Their ids.

        Returns:
            For each its `id`, `label`, `caption`, `path` and `columns`, as in a result.
        """
        wanted = [ids] if isinstance(ids, str) else list(map(str, ids))
        return self.read(lambda version: version.items.records(version.items.rows(wanted)))

    def filter_values(self, max_values: int = 50) -> dict[str, list[tuple[Any, int]]]:
        """Lists the columns that sort the items into a few groups, and so are worth offering as filters.

        Args:
            max_values: The most distinct values that such a column has.

        Returns:
            For each column, its values and how many items have each, the commonest first.
        """
        return self.read(lambda version: version.items.filter_values(max_values))

    def image_bytes(self, id: str) -> bytes | None:
        """Fetches an item's picture from its file, its object, its tar shard or its cell in a Parquet file.

        Args:
            id: The item's id. An unknown one is refused.

        Returns:
            The bytes of the picture's file. None if the item has no picture, or it is gone, or it has a web address.
        """
        path = self.items([id])[0]["path"]
        return picture_bytes(path, self._version.location, self.card.source) if path else None

    def add(self, items: NewItems) -> IndexCard:
        """Adds items to the stored index, or replaces those that have their ids, and moves on to that version.

        Args:
            items: A data frame, a dictionary or a list of dictionaries. Each item has an `id`, an `image`, a `text` or
                both, and any other columns. An image is a path, a PIL image or a file's bytes. Both may be rows of
                features instead. If one item cannot be used, none is added.

        Returns:
            What describes the new version.
        """
        return self._edit([], items)

    def remove(self, ids: str | Sequence[str]) -> IndexCard:
        """Removes items from the stored index, and moves on to that version. An unknown id is refused.

        Args:
            ids: An id, or a list of them.

        Returns:
            What describes the new version.
        """
        return self._edit([ids] if isinstance(ids, str) else list(map(str, ids)), None)

    def preload(self) -> Self:
        """Takes the model, its encoders and all vectors into memory. Searches then need nothing from the folder.

        Returns:
            The index itself.
        """

        def load(version: Version) -> None:
            _ = version.items.row_of, version.model_card
            for modality in version.card.modalities:
                version.vectors(modality).preload()
            encoders = self._loaded.model(version).card.encoders
            for modality in filter(encoders.__contains__, MODALITIES):
                self._loaded.encoder(version, modality)

        self.read(load)
        self._is_preloaded = True
        return self

    def latest(self) -> Self:
        """Opens the newest version. This index stays as it is.

        Returns:
            This index if nothing has changed, which one small request tells. Otherwise a new one, which shares all
            that both have in common and is preloaded if this one is.
        """
        if self._version.is_current():
            return self
        newer = copy.copy(self)
        newer._version = Version.open(self._version.location)
        newer._version.snapshot.take_over(self._version.snapshot)
        if newer.card.model_fingerprint != self.card.model_fingerprint:
            newer._loaded = LoadedModel(self._device)
        return newer.preload() if self._is_preloaded else newer

    def read(self, work: Callable[[Version], Answer]) -> Answer:
        """Runs a function on the stored version, and runs it anew on the newest if its files have been cleared away."""
        for _ in range(ATTEMPTS):
            version = self._version
            try:
                return work(version)
            except Outdated:
                if version.is_current():
                    raise
                self._move_on()
        raise Outdated

    def _edit(self, removed: list[str], added: NewItems | None) -> IndexCard:
        from csan_dist.searching.editing import edit  # It imports torch and pandas, which a search by id does without.

        card = edit(self._version.location, self.model, self._loaded.encoder, removed, added)
        self._move_on()
        return card

    def _move_on(self) -> None:
        newer = self.latest()
        if newer._loaded is not self._loaded:
            raise Outdated  # Another model has rebuilt the index, and the caller's features may not fit that one.
        self._version = newer._version


def as_list(query: object) -> list[Any]:
    """One query as a list of one, and several as a list in their order."""
    if isinstance(query, Set | Mapping):
        raise UserError(f"Give several queries as a list, not as a {type(query).__name__}.")
    queries = list(query) if isinstance(query, Iterable) and not isinstance(query, str | bytes) else [query]
    if not queries:
        raise UserError("The list of queries is empty.")
    return queries
