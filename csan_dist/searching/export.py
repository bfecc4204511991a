"""An index's items and vectors as one Parquet file, in a form that a cosine store ranks as the index does.

The index ranks by inner product, so a vector's length counts, and a cosine would throw that away. So all vectors of a
modality are brought to one length by a further coordinate that takes up the slack. A query has
zero there. Each modality has a coordinate of its own, so an exported text also serves as a query for images.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from csan_dist.searching.index import Index
from csan_dist.searching.nearest import as_floats
from csan_dist.searching.vectors import Vectors
from csan_dist.searching.version import Version
from data_loaders.common.storage import Location
from data_loaders.datasets.columns import free_name
from data_loaders.datasets.items import Role

METADATA_KEY = "csan_dist"
"""The file's metadata holds the `IndexExport` under this key, as JSON."""
_ITEMS_AT_ONCE = 8192  # A row group, of some tens of megabytes.
_SAME_LENGTH = 1e-6  # Unit vectors in float32 differ in length by less than this share.


class IndexExport(BaseModel, frozen=True):
    """What `export_index` wrote."""

    path: str
    """The Parquet file."""
    items: int
    """Its number of rows."""
    version: int
    """The version of the index that it holds."""
    vector_columns: list[str]
    """`image_vector` and `text_vector`, as far as the index has them, of unit length. A model whose queries differ
    from its gallery's vectors adds `image_query` and `text_query`. An item that lacks a modality has null."""
    width: int
    """The number of dimensions of an exported vector."""
    query_padding: int
    """How many zeros to append to a query vector from the model. It is 0 if the model ranks by cosine anyway."""
    scales: dict[str, float]
    """For each modality: the index's score is the cosine, times this, times the length of the model's query vector."""


def export_index(index: Index, out: Location) -> IndexExport:
    """Writes an index's ids, columns and vectors as Parquet.

    Args:
        index: The index.
        out: A new file.

    Returns:
        What the file holds, and how to ask a store that has loaded it.
    """
    out.refuse_unless_new_file()
    export, content = index.read(lambda version: _as_parquet(version, str(out)))
    out.write(memoryview(content))
    return export


def _as_parquet(version: Version, path: str) -> tuple[IndexExport, pa.Buffer]:
    card, items = version.card, version.items.table
    stored = {modality: version.vectors(modality) for modality in card.modalities}
    lengths = {modality: _lengths(vectors, card.width) for modality, vectors in stored.items()}
    longest = {modality: float(each.max()) or 1.0 for modality, each in lengths.items()}
    is_cosine = all(lengths[modality].min() >= (1 - _SAME_LENGTH) * longest[modality] for modality in stored)
    padding = 0 if is_cosine else len(stored)
    columns = {
        f"{modality}_{'vector' if role == 'gallery' else role}": (number, modality, role)
        for number, modality in enumerate(stored)
        for role in stored[modality].roles
    }
    export = IndexExport(
        path=path,
        items=card.items,
        version=card.version,
        vector_columns=list(columns),
        width=card.width + padding,
        query_padding=padding,
        scales={str(modality): length for modality, length in longest.items()},
    )
    names: list[str] = []
    for name in items.column_names:
        names.append(free_name(name, [*columns, *names]))
    items = items.rename_columns(names)

    def row_group(start: int) -> pa.Table:
        table = items.slice(start, _ITEMS_AT_ONCE)
        for name, (number, modality, role) in columns.items():
            rows = stored[modality].row_of_item[start : start + _ITEMS_AT_ONCE]
            vectors = np.pad(_vectors(stored[modality], rows[rows >= 0], role, card.width), [(0, 0), (0, padding)])
            if role == "gallery":
                vectors /= longest[modality]
                if padding:
                    vectors[:, card.width + number] = np.sqrt((1 - np.square(vectors).sum(axis=1)).clip(min=0))
            table = table.append_column(name, _column(vectors, rows >= 0, len(lengths[modality]) == card.items))
        return table.replace_schema_metadata({METADATA_KEY: export.model_dump_json(exclude={"path"})})

    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, row_group(card.items).schema, use_dictionary=names) as writer:
        for start in range(0, card.items, _ITEMS_AT_ONCE):
            writer.write_table(row_group(start))
    version.snapshot.check_mapped()
    return export, sink.getvalue()


def _vectors(stored: Vectors, rows: np.ndarray, role: Role, width: int) -> np.ndarray:
    return as_floats(stored.take(rows, role), width).astype(np.float64)


def _lengths(stored: Vectors, width: int) -> np.ndarray:
    rows = stored.row_of_item[stored.row_of_item >= 0]
    parts = np.split(rows, range(_ITEMS_AT_ONCE, len(rows), _ITEMS_AT_ONCE))
    return np.concatenate([np.linalg.norm(_vectors(stored, part, "gallery", width), axis=1) for part in parts])


def _column(vectors: np.ndarray, has_vector: np.ndarray, all_have_one: bool) -> pa.Array:
    """Stores prefer lists of a fixed size, but several Parquet readers fail on one that is null."""
    values, width = pa.array(vectors.astype(np.float32).reshape(-1)), vectors.shape[1]
    if all_have_one:
        return pa.FixedSizeListArray.from_arrays(values, width)
    offsets = pa.array(np.concatenate([[0], has_vector.cumsum()]) * width, pa.int32())
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(~has_vector))
