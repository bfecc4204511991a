"""One version of an index as clients see it: loaded whole, and with no path of the server."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Any

import numpy as np

from csan_dist.runtime.devices import Device
from csan_dist.searching.filters import parse_where
from csan_dist.searching.index import Hit, Index, Results
from csan_dist.serving.errors import RefusalError
from csan_dist.serving.limits import Limits
from csan_dist.serving.paths import PathHider
from csan_dist.serving.schemas import FilterValue, Info, Item, Sample
from csan_dist.serving.warming import prepare_text_encoder, warm_up
from data_loaders.common.errors import UserError, first_line, needs_extra
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import MODALITIES, Modality

logger = logging.getLogger(__name__)

_MAX_FILTER_VALUES = 200  # A column with more is no use as a menu.
_ITEMS_LOOKED_AT = 100  # Enough to learn where an index's images lie, and whether they are at hand.
_THUMBNAILS_KEPT = 512  # About 20 MB of small ones.


class ServedIndex:
    """Translates between an index and clients.

    Args:
        index: The index, preloaded.
        location: Where it is stored.
        limits: The service's limits, which `info` states.

    Attributes:
        index: The open index.
        info: What it holds, and what it can be asked.
    """

    def __init__(self, index: Index, location: Location, limits: Limits) -> None:
        self.index, self._location = index, location
        self._items = index.read(lambda version: version.items)
        # An index is often sorted by class, so its own first items would all look alike.
        self._shuffled_rows = np.random.default_rng(0).permutation(index.card.items)
        self._some_items = self._items.records(self._shuffled_rows[:_ITEMS_LOOKED_AT])
        paths = [item["path"] for item in self._some_items if item["path"]]
        self._hider = PathHider([str(location), *paths])
        self._hidden_ids = {public: id for id in self._items.row_of if (public := self._hider.id(id)) != id}
        # Not a method's cache, which would refer back to this object and so delay its release.
        self._thumbnail = lru_cache(_THUMBNAILS_KEPT)(partial(_thumbnail, index))
        self.info = Info(
            version=index.card.version,
            items=index.card.items,
            model_fingerprint=index.card.model_fingerprint,
            modalities=index.card.modalities,
            encoders=[modality for modality in MODALITIES if modality in index.model.card.encoders],
            has_pictures=bool(paths),
            filters=self._filters(),
            limits=limits,
        )

    @classmethod
    def open(cls, address: Address, limits: Limits, device: Device = "auto") -> ServedIndex:
        """Loads a stored index whole, ready for its first request."""
        index = Index(address, device=device)
        prepare_text_encoder(index)
        served = cls(index.preload(), Location.of(address), limits)
        warm_up(index, served._some_items)
        return served

    def latest(self) -> ServedIndex:
        """Itself if the stored index is unchanged, and otherwise the stored one."""
        if (index := self.index.latest()) is self.index:
            return self
        served = ServedIndex(index, self._location, self.info.limits)
        if served.info.model_fingerprint != self.info.model_fingerprint:
            warm_up(index, served._some_items)
        return served

    def stored_id(self, public_id: str) -> str:
        """The index's id for the one that clients know."""
        id = self._hidden_ids.get(public_id, public_id)
        if id not in self._items.row_of or self._hider.id(id) != public_id:
            raise RefusalError(HTTPStatus.NOT_FOUND, f"The index has no item with the id {public_id!r}.")
        return id

    def conditions(self, where: Sequence[str]) -> dict[str, list[str]]:
        """Clients' filters as the index takes them."""
        conditions = parse_where(where)
        for column, values in conditions.items():
            if column.casefold() == "path" or self._hider.value(values) != values:
                raise UserError("The service does not filter by paths, since that would confirm a guess of one.")
            if column.casefold() == "id":
                conditions[column] = [self._hidden_ids.get(id, id) for id in values]
        return conditions

    def require_encoder(self, modality: Modality) -> None:
        """Refuses a raw query that the index's model cannot encode."""
        if modality not in self.info.encoders:
            raise UserError(f"This index's model has no {modality} encoder. Search by an item's id.")

    def public_results(self, found: Results) -> Results:
        """Search results with no path in them."""
        hits = [Hit(query=hit.query, score=hit.score, **self._public_fields(vars(hit))) for hit in found.results]
        return Results(modality=found.modality, results=hits)

    def public_message(self, error: Exception) -> str:
        """An error's words with no path in them, and with a parameter in place of the command's option."""
        return self._hider.text(str(error).replace(str(self._location), "The index").replace("--among ", "among="))

    def item(self, public_id: str) -> Item:
        """One item."""
        return Item(**self._public_fields(self.index.items(self.stored_id(public_id))[0]))

    def sample(self, where: Sequence[str], count: int) -> Sample:
        """Items that pass the filters. Asking for more gives the same ones first."""
        rows = self._shuffled_rows
        if (passes := self._items.matching(self.conditions(where))) is not None:
            rows = rows[passes[rows]]
        items = [Item(**self._public_fields(item)) for item in self._items.records(rows[:count])]
        return Sample(items=items, matching=len(rows))

    def thumbnail(self, public_id: str, pixels: int) -> bytes:
        """A JPEG of an item's image, with at most `pixels` on its longer side."""
        id = self.stored_id(public_id)
        try:
            return self._thumbnail(id, pixels)
        except UserError as error:
            logger.warning("No thumbnail of %r: %s", id, first_line(error))
            raise RefusalError(HTTPStatus.NOT_FOUND, f"The item {public_id!r} has no picture at hand.") from None

    def _public_fields(self, item: Mapping[str, Any]) -> dict[str, Any]:
        shown = {name: self._hider.value(item[name]) for name in ("label", "caption", "columns")}
        return {"id": self._hider.id(item["id"]), **shown}

    def _filters(self) -> dict[str, list[FilterValue]]:
        filters = {}
        for column, counts in self.index.filter_values(_MAX_FILTER_VALUES).items():
            values = [FilterValue(value=_as_text(value), count=count) for value, count in counts]
            texts = [column, *(one.value for one in values)]
            # COLUMN=VALUE cannot name a column with "=" in it, and a hidden value could not be asked for.
            if "=" not in column and self._hider.value(texts) == texts:
                filters[column] = values
        return filters


def _thumbnail(index: Index, id: str, pixels: int) -> bytes:
    if (content := index.image_bytes(id)) is None:
        raise UserError("It has no image, or its file cannot be reached.")
    with needs_extra("extract"):
        from csan_dist.serving.pictures import thumbnail_of
    return thumbnail_of(content, pixels)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
