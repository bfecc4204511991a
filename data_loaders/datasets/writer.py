"""Writes items as a dataset, in their own order and in bounded memory."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.datasets.columns import (
    COUNT_COLUMN,
    OWN_COLUMNS,
    STRING_COLUMNS,
    VECTORS_COLUMN,
    content_checksum,
    free_name,
    renaming_note,
    to_column,
    to_list_column,
)
from data_loaders.datasets.items import MODALITIES, Items, Matrix, Modality, stored_dtype, stored_features
from data_loaders.datasets.manifest import CHECKSUM_KEY, MANIFEST, Manifest, Shard, Split
from data_loaders.datasets.overlap import Overlap
from data_loaders.datasets.pooling import pool_vectors, pooled_dtype
from data_loaders.datasets.splits import SPLITS

# Fingerprints depend on where shards end, so this and the three constants of blocks below must never change.
SHARD_BYTES = 64 << 20
# A split has enough blocks for workers to share a small one evenly, and large enough ones to read a large one fast.
BLOCKS_PER_SPLIT = 128
MIN_BLOCK_ROWS = 16
MAX_BLOCK_ROWS = 128
# Half a shard is read from the source at a time, which bounds the memory that an import takes.
READ_BYTES = 32 << 20
# The widest features in use are bags of words, with some tens of thousands of dimensions.
MAX_DIMENSIONS = 100_000
FLOAT32_BYTES = 4


def write_dataset(
    items: Items, out: Location, *, shard_bytes: int = SHARD_BYTES, on_rows: Callable[[int], object] = lambda rows: None
) -> None:
    """Write a dataset whole, or leave nothing.

    Args:
        items: What to store. Each item must have its split.
        out: A folder that does not exist yet, or is empty.
        shard_bytes: The size of a shard, about, if its vectors were float32.
        on_rows: Called with the number of items in each batch that is done.
    """
    rows = _Rows(items)
    _refuse_oversize(items, rows.pooled, out)
    with out.new_folder() as folder:
        writers = {
            name: _SplitWriter(folder, name, int(chosen.sum()), int(shard_bytes // rows.sizes[chosen].mean()))
            for name in SPLITS
            if (chosen := items.splits == name).any()
        }
        for batch in rows.batches():
            table = rows.table(batch)
            for name, writer in writers.items():
                chosen = items.splits[batch] == name
                writer.add(table if chosen.all() else table.filter(pa.array(chosen)))
            on_rows(len(table))
        manifest = Manifest(
            image_dim=items.image.shape[1],
            text_dim=items.text.shape[1],
            classes=list(items.labels.classes),
            multi_label=rows.multi_label,
            splits={name: writer.close() for name, writer in writers.items()},
            encoders=dict(items.encoders),
            precisions=dict(items.precisions),
            notes=[*items.notes, *rows.notes, *rows.overlap.notes()],
            counted=rows.counted,
            pooled=rows.pooled,
            split_from=list(items.split_from),
        )
        (folder / MANIFEST).write_json(manifest.model_dump(), durable=True)


class _Rows:
    """Lays items out in the stored columns, a batch at a time."""

    def __init__(self, items: Items) -> None:
        self._items = items
        self._counts = {modality: items.vector_counts(modality) for modality in MODALITIES}
        self._first_vector = {modality: np.append(0, np.cumsum(self._counts[modality])) for modality in MODALITIES}
        self.multi_label = items.labels.is_multi
        self.counted = [modality for modality in MODALITIES if (self._counts[modality] != 1).any()]
        self.pooled = [modality for modality in MODALITIES if (self._counts[modality] > 1).any()]
        self.sizes = np.zeros(len(items.ids), dtype=np.int64)
        for modality in MODALITIES:
            stored_vectors = 1 + self._counts[modality] if modality in self.pooled else 1
            self.sizes += FLOAT32_BYTES * getattr(items, modality).shape[1] * stored_vectors
        self._extras, self.notes = _named_extras(items)
        self.overlap = Overlap(items.splits)

    def batches(self) -> Iterator[slice]:
        """Runs of items that hold about READ_BYTES, however unevenly the captions are spread."""
        starts = np.unique((np.cumsum(self.sizes) - self.sizes) // READ_BYTES, return_index=True)[1].tolist()
        return map(slice, starts, [*starts[1:], len(self.sizes)])

    def table(self, batch: slice) -> pa.Table:
        names = self._items.labels[batch].names()
        if self.multi_label:
            labels = pa.array(names, pa.list_(pa.string()))
        else:
            labels = pa.array([row[0] if row else None for row in names], pa.string())
        features, further = {}, {}
        for modality in MODALITIES:
            vectors, counts = self._vectors(modality, batch), self._counts[modality][batch]
            pooled = pool_vectors(vectors, counts)
            if modality in self.counted:
                further[COUNT_COLUMN[modality]] = pa.array(counts, pa.int32())
            if modality in self.pooled:
                further[VECTORS_COLUMN[modality]] = to_list_column(vectors, counts)
                # A batch in which no item has several vectors must get the same type as the other batches.
                pooled = pooled.astype(pooled_dtype(vectors.dtype), copy=False)
            features[modality] = pooled
        self.overlap.add(batch, features)
        return pa.table(
            {
                "id": pa.array(self._items.ids[batch], pa.string()),
                **{modality: to_column(matrix) for modality, matrix in features.items()},
                "label": labels,
                "split": pa.array(self._items.splits[batch], pa.string()),
                **further,
                **{name: values[batch] for name, values in self._extras.items()},
            }
        )

    def _vectors(self, modality: Modality, batch: slice) -> np.ndarray:
        matrix: Matrix = getattr(self._items, modality)
        start, stop = self._first_vector[modality][[batch.start, batch.stop]].tolist()
        if start == stop:
            return np.empty((0, matrix.shape[1]), stored_dtype(matrix.dtype))
        return stored_features(matrix[start:stop], lambda row: self._items.where(modality)(start + row))


def _named_extras(items: Items) -> tuple[dict[str, pa.Array], list[str]]:
    """The further columns under names that collide with no other, and a note on each that was renamed."""
    extras: dict[str, pa.Array] = {}
    notes = []
    for name, values in items.extras.items():
        column = values if isinstance(values, pa.Array) else pa.array(values, pa.string())
        reserved = () if column.type == pa.string() else STRING_COLUMNS
        stored_name = free_name(name, [*OWN_COLUMNS, *reserved, *extras])
        extras[stored_name] = column
        if stored_name != name:
            notes.append(renaming_note(name, stored_name))
    return extras, notes


def _refuse_oversize(items: Items, pooled: list[Modality], out: Location) -> None:
    size = 0
    for modality in MODALITIES:
        matrix: Matrix = getattr(items, modality)
        if matrix.shape[1] > MAX_DIMENSIONS:
            raise UserError(
                f"{items.where(modality)(0)} has {matrix.shape[1]:,} dimensions, and the limit is {MAX_DIMENSIONS:,}. "
                "Keep fewer words, or reduce the features first."
            )
        vectors = len(items.ids) + (matrix.shape[0] if modality in pooled else 0)
        size += vectors * matrix.shape[1] * stored_dtype(matrix.dtype).itemsize
    if out.is_local:
        free = shutil.disk_usage(next(folder for folder in Path(out.path).parents if folder.exists())).free
        if size > free:
            raise UserError(
                f"The dataset needs {size / 1e9:,.1f} GB, and the disk of {out} has {free / 1e9:,.1f} GB free."
            )


class _SplitWriter:
    """Collects one split's rows, and writes a shard whenever it has enough."""

    def __init__(self, folder: Location, name: str, rows: int, shard_rows: int) -> None:
        self._folder = folder
        self._name = name
        self._block_rows = min(max(rows // BLOCKS_PER_SPLIT, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)
        self._shard_rows = max(1, shard_rows // self._block_rows) * self._block_rows
        self._waiting: list[pa.Table] = []
        self._shards: list[Shard] = []

    def add(self, table: pa.Table) -> None:
        if len(table):
            self._waiting.append(table)
        while sum(map(len, self._waiting)) >= self._shard_rows:
            self._write_shard()

    def close(self) -> Split:
        if self._waiting:
            self._write_shard()
        return Split(block_rows=self._block_rows, shards=self._shards)

    def _write_shard(self) -> None:
        waiting = pa.concat_tables(self._waiting)
        table = waiting.slice(0, self._shard_rows)
        self._waiting = [waiting.slice(len(table))] if len(waiting) > len(table) else []
        checksum = content_checksum(table)
        file = self._folder / f"{self._name}-{len(self._shards):05d}.parquet"
        # Writing in place saves a copy, and is safe because no reader opens a shard before the manifest lists it.
        with file.filesystem.open_output_stream(file.path, compression=None) as sink:
            pq.write_table(
                table.replace_schema_metadata({CHECKSUM_KEY: checksum}),
                sink,
                row_group_size=self._block_rows,
                compression="none",
                # Parquet widens small integers to 32 bits, and a dictionary shrinks them again.
                use_dictionary=list(_integer_vector_paths(table.schema)),
                write_statistics=False,
                write_page_checksum=True,
            )
            self._shards.append(Shard(file=file.name, rows=len(table), size=sink.tell(), sha256=checksum))


def _integer_vector_paths(schema: pa.Schema) -> Iterator[str]:
    """Parquet's names for the values of those columns whose vectors are integers."""
    for modality in MODALITIES:
        if pa.types.is_integer(schema.field(modality).type.value_type):
            yield f"{modality}.list.element"
        name = VECTORS_COLUMN[modality]
        if name in schema.names and pa.types.is_integer(schema.field(name).type.value_type.value_type):
            yield f"{name}.list.element.list.element"
