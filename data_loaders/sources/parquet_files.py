"""Parquet files whose features are list columns."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array, reading
from data_loaders.sources.limits import refuse_too_many_rows
from data_loaders.sources.matrices import Streamed, batch_rows

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
# Without a buffer a whole row group is read at once, and one row group often holds the whole file.
_BUFFER_BYTES = 1 << 20


def read_parquet(path: Path) -> Iterator[Array]:
    """Open a Parquet file.

    Args:
        path: The file.

    Returns:
        An array for each column. A column of lists of numbers is a matrix.
    """
    with pq.ParquetFile(path) as file:
        fields, rows = list(file.schema_arrow), file.metadata.num_rows
    refuse_too_many_rows(path, [rows])
    for field in fields:
        shape: tuple[int, ...] = (rows,)
        dtype = np.dtype(object)
        if rows and isinstance(field.type, _LISTS) and pa.types.is_primitive(field.type.value_type):
            shape = (rows, len(next(_batches(path, field.name, 1))[0].as_py() or ()))
            dtype = np.dtype(field.type.value_type.to_pandas_dtype())
        yield _Column(path, field.name, Streamed(shape, dtype, partial(_vectors, path, field.name, shape)))


class _Column(Array):
    def scalars(self) -> pa.Array | None:
        with reading(self), pq.ParquetFile(self.path, page_checksum_verification=True) as file:
            kind = file.schema_arrow.field(self.key).type
            # Bytes are most often whole image files, which would not fit in memory.
            if pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
                return None
            column = file.read([self.key])[self.key].combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column

    def values(self) -> np.ndarray:
        """Lists of 0 and 1 of one length are a matrix; other lists name a row's several classes."""
        with reading(self):
            batches = _batches(self.path, self.key, batch_rows(self.shape))
            cells = [cell for batch in batches for cell in batch.to_pylist()]
        width = self.shape[-1]
        if (
            len(self.shape) == 2
            and width > 1
            and all(cell and len(cell) == width and {*cell} <= {0, 1} for cell in cells)
        ):
            return np.array(cells)
        return np.fromiter(cells, dtype=object, count=len(cells))


def _batches(path: Path, name: str, rows: int) -> Iterator[pa.Array]:
    with pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True) as file:
        for batch in file.iter_batches(rows, columns=[name], use_threads=False):
            yield batch[name]


def _vectors(path: Path, name: str, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    start = 0
    for batch in _batches(path, name, batch_rows(shape)):
        lengths = pc.list_value_length(batch).fill_null(0).to_numpy()
        if len(odd := np.flatnonzero(lengths != shape[1])):
            raise UserError(
                f"{path}:{name}, row {start + odd[0]} (from 0) has {lengths[odd[0]]} values, and row 0 has {shape[1]}."
            )
        values = batch.flatten()
        if values.null_count:
            row = start + pc.index(values.is_null(), True).as_py() // shape[1]
            raise UserError(f"{path}:{name}, row {row} (from 0) holds NaN or a missing value.")
        yield values.to_numpy(zero_copy_only=False).reshape(-1, shape[1])
        start += len(batch)
