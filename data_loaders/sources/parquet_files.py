"""Parquet files and data frames, whose features are list columns or have a column each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array, only_vector_column, reading
from data_loaders.sources.feature_columns import SAMPLE_ROWS, FeatureColumns, find_feature_columns
from data_loaders.sources.label_values import indicator_columns
from data_loaders.sources.limits import refuse_too_many_rows
from data_loaders.sources.matrices import Streamed, batch_rows
from data_loaders.sources.names import COLUMN_SYNONYMS, INDEX_COLUMN, is_id_name, is_index_name
from data_loaders.sources.table_cells import column_name

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
# Without a buffer a whole row group is read at once, and one row group often holds the whole file.
_BUFFER_BYTES = 1 << 20


def read_parquet(path: Path, content: pa.Buffer | None = None) -> Iterator[Array]:
    """Open a Parquet file.

    Args:
        path: The file.
        content: Its bytes, if it is in memory. `path` then only names it.

    Returns:
        The whole table, and an array for each column. A column of lists of numbers is a matrix.
    """
    table = _Table(_File(path, content))
    yield table
    yield from table.listed()


@dataclass(frozen=True)
class _File:
    path: Path
    content: pa.Buffer | None

    def open(self) -> pq.ParquetFile:
        source = self.path if self.content is None else pa.BufferReader(self.content)
        return pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)

    def batches(self, names: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        with self.open() as file:
            yield from file.iter_batches(rows, columns=list(names), use_threads=False)


class _Table(Array):
    """A whole table. How it is read depends on what it is wanted for, so it has no shape of its own."""

    is_lone_array = False

    def __init__(self, file: _File) -> None:
        super().__init__(file.path, "", None)
        self._file = file
        with file.open() as opened:
            self._schema, self._rows = opened.schema_arrow, opened.metadata.num_rows
        refuse_too_many_rows(file.path, [self._rows])
        self._columns = [self._column(field) for field in self._schema]
        # pandas stores an index that counts evenly as its bounds alone.
        self._ranges = [
            Array(self.path, str(index["name"] or INDEX_COLUMN), np.arange(*bounds))
            for index in (self._schema.pandas_metadata or {}).get("index_columns", [])
            if isinstance(index, dict)
            and len(range(*(bounds := (index["start"], index["stop"], index["step"])))) == self._rows
        ]

    def listed(self) -> list[Array]:
        """Its columns, with those that are certainly features left out or gathered by modality."""
        if not self._features.is_wide:
            return [*self._columns, *self._ranges]
        groups = self._features.by_modality
        return [*(self._matrix(name, positions) for name, positions in groups.items()), *self._other_columns()]

    def features(self) -> Array:
        if not self._features.is_wide and (vectors := only_vector_column(self._columns)):
            return vectors.features()
        if not self._features.positions:
            raise UserError(f"{self.path} should hold feature vectors, and has no lists or columns of numbers.")
        return self._matrix("", self._features.positions).features()

    def column(self, role: str) -> Array | None:
        """The column that is named after the role, or else the only one that holds no ids."""
        names = [role, *COLUMN_SYNONYMS.get(role, [])]
        found = [array for name in names for array in self._columns if column_name(array.key) == name]
        others = [array for array in self._columns if not is_index_name(array.key)]
        others = [array for array in others if is_id_name(array.key) == (role == "id")] or others
        if not found and role == "label" and len(others) > 1:
            if indicators := indicator_columns([*self._columns, *self._ranges]):
                return indicators
            others = [array for array in others if len(set(map(str, array.values()))) < self._rows]
        if not found and len(others) != 1:
            listed = ", ".join(array.key for array in self._columns)
            raise UserError(f"Name the column for the {role}, as in {self.path}:COLUMN. Found: {listed}.")
        return (found or others)[0]

    @cached_property
    def _features(self) -> FeatureColumns:
        names = [f.name for f in self._schema if pa.types.is_integer(f.type) or pa.types.is_floating(f.type)]
        first = next(self._file.batches(names, SAMPLE_ROWS)).to_pydict() if names and self._rows else {}
        return find_feature_columns(self._schema.names, [list(map(str, first.get(n, []))) for n in self._schema.names])

    def _other_columns(self) -> list[Array]:
        chosen = set(self._features.positions)
        return [*(array for position, array in enumerate(self._columns) if position not in chosen), *self._ranges]

    def _matrix(self, key: str, positions: Sequence[int]) -> Array:
        fields = [self._schema.field(position) for position in positions]
        shape, dtype = (self._rows, len(fields)), np.result_type(*{field.type.to_pandas_dtype() for field in fields})

        def batches() -> Iterator[np.ndarray]:
            for batch in self._file.batches([field.name for field in fields], batch_rows(shape)):
                if missing := next((field.name for field in fields if batch[field.name].null_count), None):
                    raise UserError(f"{self.path}:{missing} holds NaN or a missing value.")
                yield np.column_stack([batch[field.name].to_numpy() for field in fields]).astype(dtype)

        matrix = Array(self.path, key, Streamed(shape, dtype, batches))
        matrix.beside = self._other_columns()
        return matrix

    def _column(self, field: pa.Field) -> Array:
        shape: tuple[int, ...] = (self._rows,)
        dtype = np.dtype(object)
        if self._rows and isinstance(field.type, _LISTS) and pa.types.is_primitive(field.type.value_type):
            shape = (self._rows, len(next(self._file.batches([field.name], 1))[0][0].as_py() or ()))
            dtype = np.dtype(field.type.value_type.to_pandas_dtype())
        batches = partial(_vectors if len(shape) == 2 else _cells, self._file, field.name, shape)
        return _Column(self._file, field, Streamed(shape, dtype, batches))


class _Column(Array):
    def __init__(self, file: _File, field: pa.Field, data: Streamed) -> None:
        super().__init__(file.path, field.name, data)
        self._file, self._type = file, field.type

    @property
    def title(self) -> str:
        return INDEX_COLUMN if self.key == "__index_level_0__" else self.key

    def scalars(self) -> pa.Array | None:
        # Bytes are most often whole image files, which would not fit in memory.
        if pa.types.is_nested(self._type) or pa.types.is_binary(self._type) or pa.types.is_large_binary(self._type):
            return None
        with reading(self), self._file.open() as file:
            column = file.read([self.key])[self.key].combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        return column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column

    def values(self) -> np.ndarray:
        with reading(self):
            return np.concatenate([np.empty(0, object), *_cells(self._file, self.key, self.shape, whole=True)])


def _cells(file: _File, name: str, shape: tuple[int, ...], *, whole: bool = False) -> Iterator[np.ndarray]:
    """A cell may be a whole vector as text, or an image, so few are read at a time unless all are wanted."""
    for batch in file.batches([name], batch_rows(shape) if whole else SAMPLE_ROWS):
        yield np.fromiter(batch[name].to_pylist(), dtype=object, count=len(batch))


def _vectors(file: _File, name: str, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    start, source = 0, f"{file.path}:{name}"
    for batch in file.batches([name], batch_rows(shape)):
        lengths = pc.list_value_length(batch[name]).fill_null(0).to_numpy()
        if len(odd := np.flatnonzero(lengths != shape[1])):
            raise UserError(
                f"{source}, row {start + odd[0]} (from 0) has {lengths[odd[0]]} values, and row 0 has {shape[1]}."
            )
        values = batch[name].flatten()
        if values.null_count:
            row = start + pc.index(values.is_null(), True).as_py() // shape[1]
            raise UserError(f"{source}, row {row} (from 0) holds NaN or a missing value.")
        yield values.to_numpy(zero_copy_only=False).reshape(-1, shape[1])
        start += len(batch)
