"""A stored index and its queries. A search by id imports neither torch nor MLflow, and so answers at once."""

from __future__ import annotations

import io
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike
from pydantic import BaseModel

from csan_dist.searching import approximate
from csan_dist.searching.nearest import as_floats, top_k
from data_loaders.common.errors import UserError, unknown
from data_loaders.common.storage import Address, Location, read_header
from data_loaders.datasets.items import MODALITIES, OTHER, Modality

if TYPE_CHECKING:
    from csan_dist.encoders import Encoder
    from csan_dist.models.saved import RetrievalModel

FORMAT = 1
CARD = "index.json"
ITEMS = "items.parquet"
MODEL = "model"
MOST_RESULTS = 10_000_000


class IndexCard(BaseModel, frozen=True):
    kind: Literal["index"] = "index"
    format: int = FORMAT
    model: str
    """As it was named when the index was built. The index holds its own copy."""
    model_fingerprint: str
    items: int
    width: int
    modalities: list[Modality]
    approximate_recall: dict[Modality, float]
    """Recall@10 against exact search, for each modality that FAISS serves."""
    files: dict[str, int]
    """Sizes in bytes."""


class Hit(BaseModel, frozen=True):
    query: int
    """The query's row, where there are several."""
    id: str
    score: float
    label: str | list[str] | None = None
    caption: str | None = None
    path: str | None = None

    @property
    def label_text(self) -> str:
        return ", ".join(self.label) if isinstance(self.label, list) else self.label or ""


class Results(BaseModel, frozen=True):
    modality: Modality
    """Of the results: the other one than the query's."""
    results: list[Hit]


def vector_file(modality: Modality, role: str) -> str:
    return f"{modality}-{role}.npy"


def encoder_of(model: RetrievalModel, modality: Modality) -> Encoder:
    from csan_dist.encoders import load_encoder

    if modality not in model.card.encoders:
        raise UserError(
            f"The model learnt from ready-made {modality} features, so it has no encoder for a raw {modality}.\n"
            "Give features or an id, or train on a dataset from `csan extract`."
        )
    return load_encoder(model.card.encoders[modality])


class Index:
    """Open it once for many queries: the model, the encoders and the vectors are loaded on first use, and kept."""

    def __init__(self, index: Address) -> None:
        self._location = Location.of(index)
        self.card = read_header(self._location, CARD, IndexCard)
        self._loaded: dict[str, Any] = {}

    @cached_property
    def model(self) -> RetrievalModel:
        from csan_dist.models.saved import RetrievalModel

        model = RetrievalModel.load(self._location / MODEL)
        self.check_built_by(model)
        return model

    def check_built_by(self, model: RetrievalModel) -> None:
        if model.card.fingerprint != self.card.model_fingerprint:
            raise UserError(
                f"{self._location} was built by the model {self.card.model} ({self.card.model_fingerprint}), and "
                f"another's vectors ({model.card.fingerprint}) do not compare with its own. Build the index again."
            )

    def search(
        self,
        *,
        text: str | None = None,
        image: Address | None = None,
        id: str | None = None,
        features: ArrayLike | None = None,
        modality: Modality | None = None,
        k: int = 10,
        exact: bool = False,
    ) -> Results:
        """The best k items of the other modality. `modality` is that of an `id` or of `features`."""
        if sum(query is not None for query in (text, image, id, features)) != 1:
            raise UserError("Give one query: a text, an image, an id or features.")
        if modality not in (None, *MODALITIES):
            raise unknown("modality", str(modality), MODALITIES)
        if text is not None or image is not None:
            modality = "text" if image is None else "image"
        elif modality is None:
            raise UserError("Say whether the query is an image or a text: --from image, or --from text.")
        self._require(OTHER[modality])
        if id is not None:
            queries = self._stored_query(str(id), modality)
        else:
            rows = self._encoded(text if image is None else image, modality) if features is None else features
            queries = np.atleast_2d(self.model.embed(rows, modality, "query"))
        scores, found = self.nearest(queries, OTHER[modality], k, exact=exact)
        items = self._items(np.unique(found))
        hits = [
            Hit(query=query, score=score, **items[row])
            for query in range(len(found))
            for score, row in zip(scores[query].tolist(), found[query].tolist(), strict=True)
        ]
        return Results(modality=OTHER[modality], results=hits)

    def nearest(
        self, queries: np.ndarray, among: Modality, k: int, *, exact: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores and rows of the best k for each query vector."""
        if not isinstance(k, Integral):
            raise UserError(f"k must be a whole number, not {k!r}.")
        k = min(k, self.card.items)
        if k < 1 or not 0 < k * len(queries) <= MOST_RESULTS:
            raise UserError(
                f"Ask for 1 to {MOST_RESULTS:,} results in all, not {k} for each of {len(queries)} queries."
            )
        if exact or among not in self.card.approximate_recall:
            return top_k(queries, self._vectors(among, "gallery"), k)
        name = f"{among}.faiss"
        if name not in self._loaded:
            self._loaded[name] = approximate.load(np.frombuffer(self._checked(name).read(), np.uint8))
        scores, rows = self._loaded[name].search(queries, k)
        if (short := rows[:, -1] < 0).any():  # The probed lists held fewer than k items.
            scores[short], rows[short] = self.nearest(queries[short], among, k, exact=True)
        return scores, rows

    def _require(self, modality: Modality) -> None:
        if modality not in self.card.modalities:
            raise UserError(f"{self._location} holds no {modality}s, only {OTHER[modality]}s.")

    def _encoded(self, raw: Any, modality: Modality) -> np.ndarray:
        if not str(raw).strip():
            raise UserError("The query is empty.")
        if modality not in self._loaded:
            self._loaded[modality] = encoder_of(self.model, modality)
        features: np.ndarray = self._loaded[modality].encode([raw])
        if not features.any():
            raise UserError(f"None of the words in {raw!r} occurs in the texts that the model learnt from.")
        return features

    def _stored_query(self, id: str, modality: Modality) -> np.ndarray:
        self._require(modality)
        if id not in self._rows_by_id:
            raise UserError(
                f"{self._location} has no item with the id {id!r}. Its first is {next(iter(self._rows_by_id))!r}."
            )
        role = "query" if vector_file(modality, "query") in self.card.files else "gallery"
        return as_floats(self._vectors(modality, role)[[self._rows_by_id[id]]], self.card.width)

    def _vectors(self, modality: Modality, role: str) -> np.ndarray:
        name = vector_file(modality, role)
        if name not in self._loaded:
            file = self._checked(name)
            self._loaded[name] = np.asarray(
                np.load(file.path, "r") if file.is_local else np.load(io.BytesIO(file.read()))
            )
        return self._loaded[name]

    @cached_property
    def _table(self) -> pa.Table:
        with self._checked(ITEMS).open() as file:
            return pq.ParquetFile(file, page_checksum_verification=True).read()

    @cached_property
    def _rows_by_id(self) -> dict[str, int]:
        return {id: row for row, id in enumerate(self._table["id"].to_pylist())}

    def _items(self, rows: np.ndarray) -> dict[int, dict[str, Any]]:
        columns = {name: self._table[name] for name in self._table.column_names if name in Hit.model_fields}
        return {row: {name: column[row].as_py() for name, column in columns.items()} for row in rows.tolist()}

    def _checked(self, name: str) -> Location:
        file = self._location / name
        if not file.is_file() or file.filesystem.get_file_info(file.path).size != self.card.files[name]:
            raise UserError(f"{file} is missing or cut off. Build the index again.")
        return file
