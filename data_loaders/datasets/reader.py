"""Reads a stored dataset: any rows of a split, touching only the blocks that hold them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_loaders.common.errors import UserError, first_line, unknown
from data_loaders.common.storage import Address, Location, read_header
from data_loaders.datasets.items import MODALITIES, Modality
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.manifest import CHECKSUM_KEY, MANIFEST, Manifest, Shard, Split, content_checksum, to_matrix

Features = dict[Modality, np.ndarray]


@dataclass(frozen=True)
class Dataset:
    location: Location
    manifest: Manifest

    @classmethod
    def open(cls, address: Address | Location) -> Dataset:
        location = Location.of(address)
        if location.exists() and not (location / MANIFEST).is_file():
            raise UserError(f"{location} is not a dataset. Make one with `csan import {location} --out DATASET`.")
        return cls(location, read_header(location, MANIFEST, Manifest))

    @property
    def dims(self) -> dict[Modality, int]:
        return {"image": self.manifest.image_dim, "text": self.manifest.text_dim}

    def split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            raise unknown(f"split of {self.location}:", name, self.manifest.splits)
        return self.manifest.splits[name]

    def column(self, name: str, split: str | None = None) -> list[Any]:
        """Of a split, or of all rows, split after split."""
        splits = self.manifest.splits if split is None else [split]
        tables = (table for part in splits for table in self.tables(part, [name]))
        return [value for table in tables for value in table[name].to_pylist()]

    def extra_columns(self) -> list[str]:
        """Those beyond the five of every dataset, such as `caption` and `path`."""
        with self._open(next(iter(self.manifest.splits.values())).shards[0]) as file:
            return [name for name in file.schema_arrow.names if name not in ("id", *MODALITIES, "label", "split")]

    def labels(self, split: str | None = None) -> Labels:
        """Of a split, or of all rows."""
        values = self.column("label", split)
        rows = values if self.manifest.multi_label else [() if value is None else (value,) for value in values]
        return Labels.from_names(rows, self.manifest.classes)

    def features(self, split: str, rows: np.ndarray | None = None) -> Iterator[Features]:
        """Both modalities of the rows, a shard at a time, in their stored precision."""
        for table in self.tables(split, MODALITIES, rows):
            yield {modality: to_matrix(table[modality]) for modality in MODALITIES}

    def tables(
        self, split: str, columns: Sequence[str] | None = None, rows: np.ndarray | None = None
    ) -> Iterator[pa.Table]:
        """The columns of the rows (ascending positions in the split; all by default), a shard at a time."""
        layout = self.split(split)
        start = 0
        for shard in layout.shards:
            stop = start + shard.rows
            wanted = np.arange(shard.rows) if rows is None else rows[slice(*rows.searchsorted([start, stop]))] - start
            start = stop
            if not len(wanted):
                continue
            blocks, block_of_row = np.unique(wanted // layout.block_rows, return_inverse=True)
            with self._open(shard) as file:
                table = file.read_row_groups(blocks.tolist(), columns=columns, use_threads=False)
            if len(table) > len(wanted):
                table = table.take(block_of_row * layout.block_rows + wanted % layout.block_rows)
            yield table

    def check(self, *, content: bool = False) -> None:
        """Refuse a missing, cut-off or replaced shard; with `content`, also read every value back."""
        for split in self.manifest.splits.values():
            for shard in split.shards:
                with self._open(shard) as file:
                    if content and content_checksum(file.read()) != shard.sha256:
                        raise ValueError("its rows do not match the manifest's checksum")

    @contextmanager
    def _open(self, shard: Shard) -> Iterator[pq.ParquetFile]:
        location = self.location / shard.file
        try:
            with location.open() as source:
                if source.size() != shard.size:
                    raise ValueError(f"it has {source.size():,} bytes and should have {shard.size:,}")
                file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=not location.is_local)
                if (file.metadata.metadata or {}).get(CHECKSUM_KEY) != shard.sha256.encode():
                    raise ValueError("it is not the file that the manifest lists")
                yield file
        except FileNotFoundError:
            raise UserError(f"The shard {location} is missing. Import the data again.") from None
        except (ValueError, OSError, pa.ArrowException) as error:
            # Arrow reports bad bytes as OSError too; only those of the system or the network are not damage.
            if isinstance(error, OSError) and (error.errno or "AWS Error" in str(error) or "google::" in str(error)):
                raise
            raise UserError(f"The shard {location} is damaged: {first_line(error)}. Import the data again.") from None
