"""How items lie in the columns of a Parquet shard."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from data_loaders.datasets.items import MODALITIES, Modality

COUNT_COLUMN: dict[Modality, str] = {modality: f"{modality}_count" for modality in MODALITIES}
"""How many vectors each item has. It is stored only where some item has none, or several."""
VECTORS_COLUMN: dict[Modality, str] = {modality: f"{modality}_vectors" for modality in MODALITIES}
"""The list of each item's own vectors. It is stored only where some item has several."""
OWN_COLUMNS = ("id", *MODALITIES, "label", "split", *COUNT_COLUMN.values(), *VECTORS_COLUMN.values())
"""The columns that the format defines. All others are the user's, and do not count in the fingerprint."""
STRING_COLUMNS = ("caption", "path")
"""The further columns that search results and reports show, and that must therefore hold strings."""
RENAMING_PREFIX = "user_"


def to_column(matrix: np.ndarray) -> pa.FixedSizeListArray:
    """Turn a matrix into a column of vectors.

    Args:
        matrix: A vector a row.

    Returns:
        A column of fixed-size lists that shares the matrix's memory.
    """
    element = pa.field("element", pa.from_numpy_dtype(matrix.dtype), nullable=False)
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), type=pa.list_(element, matrix.shape[1]))


def to_list_column(vectors: np.ndarray, counts: np.ndarray) -> pa.ListArray:
    """Turn a matrix into a column with a list of vectors for each item.

    Args:
        vectors: The vectors, item after item.
        counts: How many of them each item has.

    Returns:
        A column with a row per item.
    """
    values = to_column(vectors)
    offsets = pa.array(np.concatenate([[0], np.cumsum(counts)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, values, type=pa.list_(pa.field("element", values.type, nullable=False)))


def to_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """Turn a column of vectors, or of lists of vectors, into a matrix.

    Args:
        column: A column that `to_column` or `to_list_column` made.

    Returns:
        All of its vectors in order, one a row.
    """
    vectors = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_list(vectors.type):
        vectors = vectors.flatten()
    # Arrow's own `to_numpy` imports pandas, which takes longer than a small dataset's first epoch.
    return np.from_dlpack(vectors.flatten()).reshape(-1, vectors.type.list_size)


def content_checksum(table: pa.Table) -> str:
    """Hash a shard's ids, labels and vectors.

    Args:
        table: The shard's rows.

    Returns:
        A SHA-256 that depends neither on the Parquet writer nor on the user's columns.
    """
    digest = hashlib.sha256(json.dumps([table["id"].to_pylist(), table["label"].to_pylist()]).encode())
    for modality in MODALITIES:
        for chunk in table[modality].chunks:
            digest.update(chunk.flatten().to_numpy())
    for modality in MODALITIES:
        if COUNT_COLUMN[modality] in table.column_names:
            digest.update(json.dumps([modality, table[COUNT_COLUMN[modality]].to_pylist()]).encode())
        if VECTORS_COLUMN[modality] in table.column_names:
            for chunk in table[VECTORS_COLUMN[modality]].chunks:
                digest.update(chunk.flatten().flatten().to_numpy())
    return digest.hexdigest()


def free_name(name: str, taken: Iterable[str]) -> str:
    """Find a name for a user's column. Case is ignored, because SQL engines such as DuckDB ignore it.

    Args:
        name: The user's own name for it.
        taken: The names that are in use.

    Returns:
        The name, prefixed as often as it takes to differ from those in use.
    """
    folded = {other.casefold() for other in taken}
    while name.casefold() in folded:
        name = RENAMING_PREFIX + name
    return name


def renaming_note(name: str, stored_name: str) -> str:
    """Tell the user that a column was renamed.

    Args:
        name: The user's own name for it.
        stored_name: Its name in the dataset.

    Returns:
        A note for the manifest.
    """
    return f"The column {name!r} is kept as {stored_name!r}, because its own name is taken."
