"""Writes the data files of one version of an index. Nothing reads them until the card that lists them is stored."""

import io
import uuid
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from csan_dist.heads.hubness import HubnessHead
from csan_dist.models.saved import RetrievalModel
from csan_dist.searching import approximate, sample_queries
from csan_dist.searching.card import (
    FINGERPRINTS,
    ITEMS,
    IndexCard,
    Source,
    approximate_file,
    rows_file,
    sample_file,
    vector_files,
)
from csan_dist.searching.fingerprints import Fingerprints
from csan_dist.searching.gallery_items import Gallery, Indexer
from csan_dist.searching.nearest import as_floats
from csan_dist.searching.revision import Revision, revise
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.datasets.items import MODALITIES, OTHER, Modality

MOST_BYTES = 64 << 30
"""The vectors of one modality must fit in memory while the index is built."""
MAX_DRIFT = 0.1
"""Once the added and the removed vectors are this share of the main file's, an update writes a new main file. That
bounds both what each update uploads and the space that removed vectors take."""
MAX_APPROXIMATE_DRIFT = 0.01
"""The same for an approximate index, whose stated recall and speed are those of its main file."""
_FLOAT_BYTES = np.dtype(np.float32).itemsize


def check_gallery(gallery: Gallery, model: RetrievalModel) -> None:
    """Refuses a gallery that is empty or too large, or whose ids repeat."""
    ids, width = gallery.items["id"].to_pylist(), model.width
    if not ids or _FLOAT_BYTES * len(ids) * width > MOST_BYTES:
        most = MOST_BYTES // (_FLOAT_BYTES * width)
        raise UserError(f"An index of this model holds 1 to {most:,} items, not {len(ids):,}.")
    if len(set(ids)) < len(ids):
        raise UserError(f"The id {Counter(ids).most_common(1)[0][0]!r} is given to several items of the gallery.")


class VersionWriter:
    """Embeds what is new in a gallery, and then writes the files that differ from the old version's.

    Args:
        indexer: The model, and the version that is being updated.
        gallery: All items of the new version.

    Attributes:
        revisions: Each modality's vectors.
        fingerprints: The items' keys and stamps.
    """

    def __init__(self, indexer: Indexer, gallery: Gallery) -> None:
        self._indexer, self._gallery, self._old = indexer, gallery, indexer.old
        self.revisions = {m: revise(indexer, gallery, m) for m in MODALITIES if m in gallery.parts}
        keys = {modality: revision.keys for modality, revision in self.revisions.items()}
        self.fingerprints = Fingerprints(keys, gallery.stamps or [None] * len(gallery.items))
        self._prefix = f"{self._old.card.version + 1}-{uuid.uuid4().hex[:8]}_" if self._old else ""
        self._files: dict[str, int] = {}
        self._recalls: dict[Modality, float] = {}

    def write(self, folder: Location, model_name: str, source: Source, *, is_approximate: bool) -> IndexCard:
        """Writes the data files.

        Args:
            folder: Where to.
            model_name: The model as the user named it.
            source: What the gallery was read from.
            is_approximate: Whether FAISS is to answer queries.

        Returns:
            The card that lists them, as that of a new index.
        """
        self._folder, gallery, model = folder, self._gallery, self._indexer.model
        for modality in self.revisions:
            self._write_vectors(modality, is_approximate)
        self._store_table(ITEMS, gallery.items.replace_schema_metadata())
        self._store_table(FINGERPRINTS, self.fingerprints.to_table(), compression="none", use_dictionary=False)
        return IndexCard(
            model=model_name,
            model_fingerprint=model.card.fingerprint,
            items=len(gallery.items),
            width=model.width,
            modalities=list(self.revisions),
            cross_modal_dimensions=_cross_modal_dimensions(model),
            approximate_recall=self._recalls,
            files=self._files,
            precisions={m: used for m in self.revisions if (used := self._indexer.precisions(m))},
            source=source,
            left_out=gallery.left_out,
            stale=gallery.stale,
            unread=list(gallery.unread),
        )

    def _write_vectors(self, modality: Modality, is_approximate: bool) -> None:
        revision, recalls = self.revisions[modality], self._old.card.approximate_recall if self._old else {}
        max_drift = MAX_APPROXIMATE_DRIFT if is_approximate else MAX_DRIFT
        if revision.drift <= max_drift and is_approximate == (modality in recalls):
            for role, added in revision.added.items():
                main_name, added_name = vector_files(modality, role)
                self._keep(main_name)
                if len(added):
                    self._store_matrix(added_name, added)
            self._store_matrix(rows_file(modality), revision.item_of_row())
            if is_approximate:
                self._keep(approximate_file(modality), sample_file(modality))
                self._recalls[modality] = recalls[modality]
            return
        for role in revision.added:
            merged = revision.merged(role)
            self._store_matrix(vector_files(modality, role)[0], merged)
            if is_approximate and role == "gallery":
                queries = [*_own_queries(self.revisions, self._indexer.model, modality), *self._stand_ins(modality)]
                content, self._recalls[modality] = approximate.build(as_floats(merged, queries[0].shape[1]), queries)
                self._store(approximate_file(modality), content)
        if len(revision.items) < len(self._gallery.items):
            self._store_matrix(rows_file(modality), revision.items)

    def _stand_ins(self, modality: Modality) -> list[np.ndarray]:
        """Queries for a modality that are not among the items. They are stored, so that no update encodes them."""
        if self._old and (name := self._old.card.stored_name(sample_file(modality))):
            self._keep(sample_file(modality))
            return list(self._old.snapshot.matrix(name, self._old.card.files[name]))
        queries = sample_queries.stand_ins(self._indexer, self._gallery, OTHER[modality])
        if queries is None:
            return []
        self._store_matrix(sample_file(modality), queries)
        return list(queries)

    def _keep(self, *names: str) -> None:
        for name in names:
            if self._old and (stored_name := self._old.card.stored_name(name)):
                self._files[stored_name] = self._old.card.files[stored_name]

    def _store_matrix(self, name: str, matrix: np.ndarray) -> None:
        """`np.save` into memory would hold a large gallery twice."""
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(matrix))
        self._store(name, header.getvalue(), matrix.reshape(-1).view(np.uint8).data)

    def _store_table(self, name: str, table: pa.Table, **options: object) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, write_page_checksum=True, **options)
        self._store(name, memoryview(sink.getvalue()))

    def _store(self, name: str, *content: bytes | memoryview) -> None:
        (self._folder / (self._prefix + name)).write(*content, durable=True)
        self._files[self._prefix + name] = sum(memoryview(part).nbytes for part in content)


def _own_queries(revisions: Mapping[Modality, Revision], model: RetrievalModel, among: Modality) -> list[np.ndarray]:
    """A sample of each modality's items, as they would ask for items of one."""
    samples = []
    for modality, revision in revisions.items():
        sample = as_floats(revision.take(sample_queries.sampled(len(revision.rows)), "query"), model.width)
        if modality == among:
            sample[:, _cross_modal_dimensions(model)] = 0
        samples.append(sample)
    return samples


def _cross_modal_dimensions(model: RetrievalModel) -> list[int]:
    """The hubness head appends one for each modality. Between two images they would add a product of penalties."""
    head = model.chain.head
    return [head.banks.shape[2] + n for n in range(len(MODALITIES))] if isinstance(head, HubnessHead) else []
