"""Writes pairs as a dataset, in their own order and in bounded memory."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.datasets.items import MODALITIES, Items, Modality, stored_features
from data_loaders.datasets.manifest import CHECKSUM_KEY, MANIFEST, Manifest, Shard, Split, content_checksum, to_column
from data_loaders.datasets.splits import SPLITS

SHARD_BYTES = 64 << 20
READ_BYTES = 32 << 20
MAX_DIMENSIONS = 100_000


def write_dataset(
    pairs: Items, out: Location, *, shard_bytes: int = SHARD_BYTES, on_rows: Callable[[int], object] = lambda rows: None
) -> None:
    """Write the dataset whole, or leave nothing. `on_rows` hears of each batch of rows that is done."""
    _refuse_oversize(pairs, out)
    row_bytes = 4 * (pairs.image.shape[1] + pairs.text.shape[1])
    multi_label = pairs.labels.is_multi
    with out.new_folder() as folder:
        sizes = {name: int((pairs.splits == name).sum()) for name in SPLITS}
        writers = {name: _SplitWriter(folder, name, rows, shard_bytes // row_bytes) for name, rows in sizes.items()}
        step = max(1, READ_BYTES // row_bytes)
        for start in range(0, len(pairs.ids), step):
            rows = slice(start, start + step)
            table = _table(pairs, rows, multi_label)
            for name, writer in writers.items():
                chosen = pairs.splits[rows] == name
                writer.add(table if chosen.all() else table.filter(pa.array(chosen)))
            on_rows(len(table))
        manifest = Manifest(
            image_dim=pairs.image.shape[1],
            text_dim=pairs.text.shape[1],
            classes=list(pairs.labels.classes),
            multi_label=multi_label,
            splits={name: writer.close() for name, writer in writers.items() if sizes[name]},
            encoders=dict(pairs.encoders),
            notes=list(pairs.notes),
        )
        (folder / MANIFEST).write_json(manifest.model_dump(), durable=True)


def _table(pairs: Items, rows: slice, multi_label: bool) -> pa.Table:
    names = pairs.labels[rows].names()
    if multi_label:
        labels = pa.array(names, pa.list_(pa.string()))
    else:
        labels = pa.array([row[0] if row else None for row in names], pa.string())
    return pa.table(
        {
            "id": pa.array(pairs.ids[rows], pa.string()),
            **{modality: to_column(_features(pairs, modality, rows)) for modality in MODALITIES},
            "label": labels,
            "split": pa.array(pairs.splits[rows], pa.string()),
            **{name: pa.array(values[rows], pa.string()) for name, values in pairs.extras.items()},
        }
    )


def _features(pairs: Items, modality: Modality, rows: slice) -> np.ndarray:
    return stored_features(getattr(pairs, modality)[rows], lambda row: pairs.where(modality)(rows.start + row))


def _refuse_oversize(pairs: Items, out: Location) -> None:
    size = 0
    for modality in MODALITIES:
        matrix = getattr(pairs, modality)
        if matrix.shape[1] > MAX_DIMENSIONS:
            raise UserError(
                f"{pairs.where(modality)(0)} has {matrix.shape[1]:,} dimensions, and the limit is {MAX_DIMENSIONS:,}. "
                "Keep fewer words, or reduce the features first."
            )
        size += len(pairs.ids) * matrix.shape[1] * min(matrix.dtype.itemsize, 4)
    if out.is_local:
        free = shutil.disk_usage(next(folder for folder in Path(out.path).parents if folder.exists())).free
        if size > free:
            raise UserError(
                f"The dataset needs {size / 1e9:,.1f} GB, and the disk of {out} has {free / 1e9:,.1f} GB free."
            )


class _SplitWriter:
    def __init__(self, folder: Location, name: str, rows: int, shard_rows: int) -> None:
        self._folder = folder
        self._name = name
        # Enough blocks to share a small split evenly, and large enough ones to read a large split fast.
        self._block_rows = min(max(rows // 128, 16), 128)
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
        # Parquet widens small integers to 32 bits; a dictionary shrinks them again.
        integer_columns = [f"{m}.list.element" for m in MODALITIES if pa.types.is_integer(table[m].type.value_type)]
        file = self._folder / f"{self._name}-{len(self._shards):05d}.parquet"
        # Straight into the file, which saves a copy: no reader looks at it before the manifest lists it.
        with file.filesystem.open_output_stream(file.path, compression=None) as sink:
            pq.write_table(
                table.replace_schema_metadata({CHECKSUM_KEY: checksum}),
                sink,
                row_group_size=self._block_rows,
                compression="none",
                use_dictionary=integer_columns,
                write_statistics=False,
                write_page_checksum=True,
            )
            self._shards.append(Shard(file=file.name, rows=len(table), size=sink.tell(), sha256=checksum))
