"""A stored index and its queries. A search by id imports neither torch nor MLflow, and so answers at once."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike
from pydantic import BaseModel

from csan_dist.runtime.devices import Device, local_device
from csan_dist.searching import approximate
from csan_dist.searching.nearest import as_floats, top_k
from csan_dist.searching.snapshot import Snapshot
from data_loaders.common.errors import UserError, unknown
from data_loaders.common.storage import Address, Location, read_header
from data_loaders.datasets.items import MODALITIES, OTHER, Modality

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image

    from csan_dist.encoders import Encoder
    from csan_dist.models.saved import RetrievalModel

    ImageQuery = Address | bytes | Image

FORMAT = 2
CARD = "index.json"
ITEMS = "items.parquet"
MODEL = "model"
MAX_RESULTS = 10_000_000  # Each result is a Python object, and this many take several gigabytes.


class IndexCard(BaseModel, frozen=True):
    """What describes a stored index."""

    kind: Literal["index"] = "index"
    """Tells an index from the other things that are stored."""
    format: int = FORMAT
    """The version of the folder's layout."""
    model: str
    """The model, as it was named when the index was built. The index holds its own copy."""
    model_fingerprint: str
    """Identifies that model's weights."""
    items: int
    """The number of items."""
    width: int
    """The number of dimensions of a vector."""
    modalities: list[Modality]
    """The modalities whose vectors it holds."""
    approximate_recall: dict[Modality, float]
    """Recall@10 against exact search, for each modality that FAISS serves."""
    files: dict[str, int]
    """The name of each data file, and its size in bytes."""
    left_out: dict[str, str] = {}
    """Each item of the source that could not be indexed, and why."""


class Hit(BaseModel, frozen=True):
    """One item that a query found."""

    query: int
    """The query's position among those that were given, from 0."""
    id: str
    """The item's id."""
    score: float
    """The inner product of the query's vector and the item's. Higher is better."""
    label: str | list[str] | None = None
    """The item's class or classes, if known."""
    caption: str | None = None
    """The item's captions, one on each line, if known."""
    path: str | None = None
    """The item's image file, if known."""

    @property
    def label_text(self) -> str:
        """The item's classes as one text, which is empty if it has none."""
        return ", ".join(self.label) if isinstance(self.label, list) else self.label or ""


class Results(BaseModel, frozen=True):
    """What a search found."""

    modality: Modality
    """The modality of the results, which is the other one than the query's."""
    results: list[Hit]
    """The first query's hits, best first, then the second query's, and so on."""

    def to_frame(self) -> pd.DataFrame:
        """Turns the results into a data frame.

        Returns:
            A row for each hit, with its fields and its `rank` within its query, from 1.
        """
        import pandas as pd

        frame = pd.DataFrame([hit.model_dump() for hit in self.results], columns=list(Hit.model_fields))
        frame.insert(1, "rank", frame.groupby("query").cumcount() + 1)
        return frame


def vector_file(modality: Modality, role: str) -> str:
    """The name of the file that holds the items' vectors.

    Args:
        modality: "image" or "text".
        role: "gallery" for the vectors that are ranked, or "query" for those with which an item asks.
    """
    return f"{modality}-{role}.npy"


def rows_file(modality: Modality) -> str:
    """The name of the file that gives each vector's item. An index has one only where some items lack the modality."""
    return f"{modality}-rows.npy"


class Index:
    """A stored index, opened for many searches. The model, the encoders and the vectors are loaded on first use.

    It answers only from the build that it opened. If its folder has been rebuilt since, and a search needs a file that
    is not loaded yet, that search is refused.

    Args:
        index: The folder or URI that `build_index` wrote.
        device: Where queries are encoded and embedded: "auto", "cpu" or "gpu".

    Attributes:
        card: What describes the index.
    """

    results_type: type[Results] = Results
    """The class of what `search` returns. The public `Index` names one that notebooks can show."""

    def __init__(self, index: Address, *, device: Device = "auto") -> None:
        if device not in get_args(Device):
            raise unknown("device", str(device), get_args(Device))
        self._location, self._device = Location.of(index), device
        self._encoders: dict[Modality, Encoder] = {}
        self._approximate: dict[Modality, Any] = {}
        self._snapshot = Snapshot(self._location)
        self._snapshot.add(CARD)
        with self._snapshot.unchanged(CARD):
            self.card = read_header(self._location, CARD, IndexCard)
            self._model_files = [f"{MODEL}/{name}" for name in (self._location / MODEL).names()]
            self._snapshot.add(*self.card.files, *self._model_files)

    @cached_property
    def model(self) -> RetrievalModel:
        """The index's own copy of the model that built it."""
        from csan_dist.models.saved import RetrievalModel

        with self._snapshot.unchanged(*self._model_files):
            model = RetrievalModel.load(self._location / MODEL)
        self.check_built_by(model)
        return model.to(local_device(self._device))

    def check_built_by(self, model: RetrievalModel) -> None:
        """Refuses any model but the one that built the index.

        Args:
            model: The model that the caller expects.
        """
        if model.card.fingerprint != self.card.model_fingerprint:
            raise UserError(
                f"{self._location} was built by the model {self.card.model} ({self.card.model_fingerprint}), and "
                f"another's vectors ({model.card.fingerprint}) do not compare with its own. Build the index again."
            )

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
    ) -> Results:
        """Finds the best items of the other modality. Give one of `text`, `image`, `id` and `features`.

        Args:
            text: A sentence to find images for, or a list of them.
            image: An image to find texts for, as a file's path, a PIL image or a file's bytes, or a list of them.
            id: The id of an indexed item to ask with, or a list of them.
            features: A row of features to ask with, or a matrix of such rows.
            modality: Whether `id` or `features` stands for images or for texts.
            k: The number of results for each query.
            exact: Whether to ignore the approximate index, if there is one.

        Returns:
            The best k items for each query. `Hit.query` says which query a hit answers.
        """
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
            queries = self._stored_queries([str(one) for one in _as_list(id)], modality)
        else:
            if features is None:
                features = self._encoded(_as_list(text if image is None else image), modality)
            queries = np.atleast_2d(self.model.embed(features, modality, "query"))
        scores, found = self.nearest(queries, OTHER[modality], k, exact=exact)
        items = self._items(np.unique(found))
        hits = [
            Hit(query=query, score=score, **items[row])
            for query in range(len(found))
            for score, row in zip(scores[query].tolist(), found[query].tolist(), strict=True)
        ]
        return self.results_type(modality=OTHER[modality], results=hits)

    def nearest(
        self, queries: np.ndarray, among: Modality, k: int, *, exact: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Ranks the items for vectors that the index's model has made.

        Args:
            queries: The vectors, of shape (queries, width).
            among: The modality of the items to rank.
            k: The number of results for each query.
            exact: Whether to ignore the approximate index, if there is one.

        Returns:
            The scores and the items' rows, each of shape (queries, k), best first.
        """
        if not isinstance(k, Integral):
            raise UserError(f"k must be a whole number, not {k!r}.")
        item_rows = self._item_rows(among)
        k = min(k, self.card.items if item_rows is None else len(item_rows))
        if k < 1 or not 0 < k * len(queries) <= MAX_RESULTS:
            raise UserError(f"Ask for 1 to {MAX_RESULTS:,} results in all, not {k} for each of {len(queries)} queries.")
        scores, rows = self._nearest_vectors(queries, among, k, exact)
        return scores, rows if item_rows is None else item_rows[rows]

    def _nearest_vectors(
        self, queries: np.ndarray, among: Modality, k: int, exact: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        if exact or among not in self.card.approximate_recall:
            with self._vectors(among, "gallery") as gallery:
                return top_k(queries, gallery, k)
        if among not in self._approximate:
            with self._file(f"{among}.faiss") as file:
                content = file.read()
            self._approximate[among] = approximate.load(np.frombuffer(content, np.uint8))
        scores, rows = self._approximate[among].search(queries, k)
        if (short := rows[:, -1] < 0).any():  # The probed lists held fewer than k items.
            scores[short], rows[short] = self._nearest_vectors(queries[short], among, k, exact=True)
        return scores, rows

    def _require(self, modality: Modality) -> None:
        if modality not in self.card.modalities:
            raise UserError(f"{self._location} holds no {modality}s, only {OTHER[modality]}s.")

    def _encoded(self, queries: list[Any], modality: Modality) -> np.ndarray:
        for query in queries:
            if not (isinstance(query, str) if modality == "text" else _is_image(query)):
                expected = "a string" if modality == "text" else "a file's path, a PIL image or a file's bytes"
                raise UserError(f"Each {modality} query must be {expected}, not {type(query).__name__}.")
            if isinstance(query, str | bytes) and not query.strip():
                raise UserError("The query is empty.")
        if modality not in self._encoders:
            self._encoders[modality] = self.model.encoder(modality)
        features = self._encoders[modality].encode(queries)
        if modality == "text" and not (is_known := features.any(axis=1)).all():
            query = queries[is_known.argmin()]
            raise UserError(f"None of the words in {query!r} occurs in the texts that the model learnt from.")
        return features

    def _stored_queries(self, ids: list[str], modality: Modality) -> np.ndarray:
        self._require(modality)
        if missing := [id for id in ids if id not in self._rows_by_id]:
            first = next(iter(self._rows_by_id))
            raise UserError(f"{self._location} has no item with the id {missing[0]!r}. Its first is {first!r}.")
        role = "query" if vector_file(modality, "query") in self.card.files else "gallery"
        rows = np.array([self._rows_by_id[id] for id in ids])
        if (item_rows := self._item_rows(modality)) is not None:
            if not (has_vector := np.isin(rows, item_rows)).all():
                raise UserError(f"The item {ids[has_vector.argmin()]!r} has no {modality} to ask with.")
            rows = item_rows.searchsorted(rows)
        with self._vectors(modality, role) as vectors:
            return as_floats(vectors[rows], self.card.width)

    def _item_rows(self, modality: Modality) -> np.ndarray | None:
        """The item of each of the modality's vectors, or None if every item has one."""
        if (name := rows_file(modality)) not in self.card.files:
            return None
        with self._snapshot.matrix(name, self.card.files[name]) as rows:
            return np.array(rows)

    def _vectors(self, modality: Modality, role: str) -> AbstractContextManager[np.ndarray]:
        name = vector_file(modality, role)
        return self._snapshot.matrix(name, self.card.files[name])

    def _file(self, name: str) -> AbstractContextManager[Location]:
        return self._snapshot.whole_file(name, self.card.files[name])

    @cached_property
    def _table(self) -> pa.Table:
        with self._file(ITEMS) as file, file.open() as stream:
            return pq.ParquetFile(stream, page_checksum_verification=True).read()

    @cached_property
    def _rows_by_id(self) -> dict[str, int]:
        return {id: row for row, id in enumerate(self._table["id"].to_pylist())}

    def _items(self, rows: np.ndarray) -> dict[int, dict[str, Any]]:
        columns = {name: self._table[name] for name in self._table.column_names if name in Hit.model_fields}
        return {row: {name: column[row].as_py() for name, column in columns.items()} for row in rows.tolist()}


def _is_image(query: object) -> bool:
    """Pillow is an optional package, and whoever holds one of its images has imported it."""
    pillow = sys.modules.get("PIL.Image")
    return isinstance(query, str | os.PathLike | bytes) or (pillow is not None and isinstance(query, pillow.Image))


def _as_list(query: object) -> list[Any]:
    """One query as a list of one, and several as a list in their order."""
    if isinstance(query, Set | Mapping):
        raise UserError(f"Give several queries as a list, not as a {type(query).__name__}.")
    queries = list(query) if isinstance(query, Iterable) and not isinstance(query, str | bytes) else [query]
    if not queries:
        raise UserError("The list of queries is empty.")
    return queries
