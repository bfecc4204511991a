"""One version of a stored index."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from csan_dist.models import card as model_card
from csan_dist.searching.card import CARD, ITEMS, MODEL, IndexCard
from csan_dist.searching.item_table import ItemTable
from csan_dist.searching.snapshot import Outdated, Snapshot
from csan_dist.searching.vectors import Vectors
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location, parsed, read_header
from data_loaders.datasets.items import OTHER, Modality

if TYPE_CHECKING:
    from csan_dist.models.saved import RetrievalModel

ATTEMPTS = 20
"""How often a reader starts over because an update got ahead of it. Even twice in a row is rare."""
_MODEL_FILES = (f"{MODEL}/{model_card.CARD}", f"{MODEL}/{model_card.WEIGHTS}")


class Version:
    """The version that was current when it was opened. Files are read on first use, and raise `Outdated` if gone.

    Args:
        location: The index's folder.

    Attributes:
        location: The same.
        card: What describes the version.
        snapshot: Its files.
    """

    def __init__(self, location: Location) -> None:
        self.location, self.snapshot = location, Snapshot(location)
        self.snapshot.add(CARD)
        with self.snapshot.unchanged(CARD):
            self.card = read_header(location, CARD, IndexCard)
            self.snapshot.add(*self.card.files, *_MODEL_FILES)
        self._vectors = {modality: Vectors(self.card, self.snapshot, modality) for modality in self.card.modalities}

    @classmethod
    def open(cls, location: Location) -> Version:
        """Opens the current version, even if an update ends meanwhile."""
        for _ in range(ATTEMPTS):
            with suppress(Outdated):
                return cls(location)
        raise Outdated

    def is_current(self) -> bool:
        """Whether the folder still holds this very version. It takes one small request."""
        return not self.snapshot.has_changed(CARD)

    @property
    def items(self) -> ItemTable:
        """The items' ids and columns."""
        name = self.card.stored_name(ITEMS) or ITEMS
        return self.snapshot.load(name, self.card.files[name], _read_items)

    def vectors(self, modality: Modality) -> Vectors:
        """A modality's vectors. One that the index lacks is refused."""
        if modality not in self._vectors:
            raise UserError(f"The index holds no {modality}s, only {OTHER[modality]}s.")
        return self._vectors[modality]

    @cached_property
    def model_card(self) -> model_card.ModelCard:
        """What describes the index's model."""
        with self.snapshot.unchanged(*_MODEL_FILES):
            return parsed(self.location / _MODEL_FILES[0], model_card.ModelCard)

    def load_model(self) -> RetrievalModel:
        """Reads the index's own copy of the model that built it."""
        from csan_dist.models.saved import RetrievalModel

        with self.snapshot.unchanged(*_MODEL_FILES):
            model = RetrievalModel.load(self.location / MODEL)
        self.check_built_by(model)
        return model

    def check_built_by(self, model: RetrievalModel) -> None:
        """Refuses any model but the one that built the index."""
        if model.card.fingerprint != self.card.model_fingerprint:
            raise UserError(
                f"{self.location} was built by the model {self.card.model} ({self.card.model_fingerprint}), and "
                f"another's vectors ({model.card.fingerprint}) do not compare with its own. Build the index again."
            )


def read_table(file: Location) -> pa.Table:
    """Reads one of an index's Parquet files."""
    with file.open() as stream:
        return pq.ParquetFile(stream, page_checksum_verification=True).read()


def _read_items(file: Location) -> ItemTable:
    return ItemTable(read_table(file))
