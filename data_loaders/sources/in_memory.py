"""Data frames and arrays that a Python program hands over in place of files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_loaders.common.errors import UserError, first_line
from data_loaders.sources.arrays import Array
from data_loaders.sources.matrices import Densified
from data_loaders.sources.parquet_files import read_parquet


def read_in_memory(name: Path, value: Any) -> list[Array]:
    """List the arrays of an object, as those of a file are listed.

    Args:
        name: Stands for the file's path in messages.
        value: A pandas data frame or series, an Arrow table, a mapping of arrays, a SciPy sparse matrix, or anything
            that NumPy takes as an array.

    Returns:
        Its arrays.
    """
    import pandas as pd  # Reading files does without it.

    try:
        if isinstance(value, pd.DataFrame | pd.Series | pa.Table):
            return list(read_parquet(name, _as_parquet(value.to_frame() if isinstance(value, pd.Series) else value)))
        members = value if isinstance(value, Mapping) else {"": value}
        arrays = [Array(name, str(key), _as_array(member)) for key, member in members.items()]
    except (pa.ArrowException, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} cannot be read: {first_line(error).rstrip('.')}.") from None
    if not arrays or not all(array.shape for array in arrays):
        raise UserError(f"{name} should be a path, a data frame or an array, and is a {type(value).__name__}.")
    return arrays


def _as_parquet(table: Any) -> pa.Buffer:
    """A data frame is read as its Parquet file would be, so that both give the same dataset."""
    if not isinstance(table, pa.Table):
        table = pa.Table.from_pandas(table.rename(columns=str))
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="none", use_dictionary=False)
    return sink.getvalue()


def _as_array(value: Any) -> Any:
    if hasattr(value, "tocsr"):
        return Densified(value)
    if isinstance(value, list | tuple) and any(isinstance(row, list | tuple) for row in value):
        is_matrix = len({np.shape(row) for row in value}) == 1 and np.asarray(value).dtype.kind in "bf"
        if not is_matrix:
            return np.fromiter(value, dtype=object, count=len(value))  # Each row's several classes, or its vector.
    array = np.asarray(value)
    is_column_of_vectors = array.dtype == object and array.size and isinstance(array.flat[0], np.ndarray)
    return np.stack(array.tolist()) if is_column_of_vectors and array.flat[0].dtype.kind == "f" else array
