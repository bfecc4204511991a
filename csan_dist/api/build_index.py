"""Embeds a gallery and stores it as an index, together with the model."""

import io
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from csan_dist.api.arguments import checked
from csan_dist.api.load_model import open_model
from csan_dist.models.saved import RetrievalModel
from csan_dist.runtime.devices import Device, announce_local_device
from csan_dist.runtime.shared_files import require_persistent
from csan_dist.searching import approximate as approximate_search
from csan_dist.searching.card import CARD, ITEMS, MODEL, IndexCard, rows_file, vector_files
from csan_dist.searching.gallery import Gallery, dataset_at, read_gallery
from csan_dist.searching.nearest import as_floats
from data_loaders.common.errors import UserError, redact
from data_loaders.common.storage import Address
from data_loaders.datasets.items import Modality, Role
from data_loaders.sources.quoting import Quoting
from data_loaders.sources.raw.options import RawOptions
from data_loaders.sources.raw.reader import RawSource

MOST_BYTES = 64 << 30
"""The vectors of one modality must fit in memory while the index is built."""
_FLOAT_BYTES = np.dtype(np.float32).itemsize


@checked
def build_index(
    model: Address,
    gallery: RawSource,
    out: Address,
    *,
    splits: Sequence[str] = (),
    modality: Modality | None = None,
    image_column: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    quoting: Quoting = "auto",
    images: Address | None = None,
    approximate: bool = False,
    device: Device = "auto",
    storage: Address | None = None,
) -> IndexCard:
    """Embeds a gallery, and stores it as an index together with the model.

    Args:
        model: As for `load_model`. An encoder's name gives a search that needs no training.
        gallery: A dataset, a feature file as `FILE[:KEY]`, or raw data as `extract` takes it, which may
            lack images or texts. Bad rows and files of raw data are left out.
        out: A new folder or URI for the index.
        splits: The splits of a dataset to index. By default all.
        modality: Index only this one.
        image_column: The column of images, or a template such as `images/{id}.jpg`. By default the header decides.
        text_column: The column of captions, or a template.
        label_column: The column of classes, a template, or "none".
        id_column: The column of ids, a template, or "none".
        quoting: Whether a text table's quotation marks follow the rules of CSV ("csv"), are plain characters
            ("none"), or are judged row by row ("auto").
        images: The folder where a table's image paths start. By default it is the table's own, and for a data frame
            the working directory.
        approximate: Whether FAISS is to answer queries, at a recall that is measured here.
        device: Where to encode and embed. "auto" takes a GPU if torch can use one.
        storage: The folder or URI that holds the runs. By default `$CSAN_STORAGE`, or else `./runs`.

    Returns:
        What describes the index. Its `left_out` lists all that was left out, and why.
    """
    target = require_persistent(out)
    target.refuse_if_occupied()
    loaded = open_model(model, storage, dataset_at(gallery)).to(announce_local_device(device))
    options = RawOptions(image_column, text_column, label_column, id_column, images, quoting=quoting, is_gallery=True)
    source = read_gallery(gallery, loaded, modality, splits, options)
    ids, width, size = source.items["id"].to_pylist(), loaded.width, len(source.items)
    if not ids or _FLOAT_BYTES * size * width > MOST_BYTES:
        raise UserError(
            f"An index of this model holds 1 to {MOST_BYTES // (_FLOAT_BYTES * width):,} items, not {size:,}."
        )
    if len(set(ids)) < size:
        raise UserError(f"The id {Counter(ids).most_common(1)[0][0]!r} is given to several items of {gallery}.")

    with target.new_folder() as folder:
        files, recalls = {}, {}

        def store(name: str, *content: bytes | memoryview) -> None:
            (folder / name).write(*content)
            files[name] = sum(memoryview(part).nbytes for part in content)

        vectors = {m: _embedded(loaded, source, m) for m in source.features}
        for m, by_role in vectors.items():
            for role, matrix in by_role.items():
                store(vector_files(m, role)[0], *_as_npy(matrix))
            if m in source.item_rows:
                store(rows_file(m), *_as_npy(source.item_rows[m]))
            if approximate:
                # Queries come from the other modality, so measure on that where the gallery has it.
                askers = next((other for name, other in vectors.items() if name != m), by_role)
                queries = as_floats(askers.get("query", askers["gallery"]), width)
                content, recalls[m] = approximate_search.build(as_floats(by_role["gallery"], width), queries)
                store(f"{m}.faiss", content)
        sink = pa.BufferOutputStream()
        pq.write_table(source.items.replace_schema_metadata(), sink, write_page_checksum=True)
        store(ITEMS, memoryview(sink.getvalue()))
        loaded.save(folder / MODEL)
        card = IndexCard(
            model=redact(str(model)),
            model_fingerprint=loaded.card.fingerprint,
            items=size,
            width=width,
            modalities=list(vectors),
            approximate_recall=recalls,
            files=files,
            left_out=source.left_out,
        )
        (folder / CARD).write_json(card.model_dump(), durable=True)
    return card


def _as_npy(array: np.ndarray) -> tuple[bytes, memoryview]:
    """The header and the data of a .npy file. `np.save` into memory would hold a large gallery twice."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return header.getvalue(), array.reshape(-1).view(np.uint8).data


def _embedded(model: RetrievalModel, gallery: Gallery, modality: Modality) -> dict[Role, np.ndarray]:
    """Query vectors are stored only where they differ, so that a search by id never needs the model."""
    roles: list[Role] = ["gallery", "query"] if model.chain.head.has_roles else ["gallery"]
    vectors: dict[Role, np.ndarray] = {}
    start, size = 0, len(gallery.item_rows.get(modality, gallery.items))
    for part in gallery.features[modality]():
        for role in roles:
            embedded = model.embed(part, modality, role)
            stored = np.packbits(embedded > 0, axis=1) if model.chain.head.is_binary else embedded
            if start == 0:
                vectors[role] = np.empty((size, stored.shape[1]), stored.dtype)
            vectors[role][start : start + len(part)] = stored
        start += len(part)
    return vectors
