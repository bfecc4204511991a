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
from data_loaders.datasets.columns import COUNT_COLUMN, OWN_COLUMNS, VECTORS_COLUMN, content_checksum, to_matrix
from data_loaders.datasets.items import MODALITIES, Modality
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.manifest import CHECKSUM_KEY, MANIFEST, Manifest, Shard, Split

Features = dict[Modality, np.ndarray]


@dataclass(frozen=True)
class Dataset:
    """A stored dataset. Opening one reads only its manifest."""

    location: Location
    """Its folder."""
    manifest: Manifest
    """What it holds."""

    @classmethod
    def open(cls, address: Address | Location) -> Dataset:
        """Open a dataset of this format or an earlier one.

        Args:
            address: Its folder, or its s3:// or gs:// URI.

        Returns:
            The dataset.
        """
        location = Location.of(address)
        if location.exists() and not (location / MANIFEST).is_file():
            raise UserError(f"{location} is not a dataset. Make one with `csan import {location} --out DATASET`.")
        return cls(location, read_header(location, MANIFEST, Manifest))

    @property
    def dims(self) -> dict[Modality, int]:
        """The length of each modality's vectors."""
        return {"image": self.manifest.image_dim, "text": self.manifest.text_dim}

    def split(self, name: str) -> Split:
        """Look up a split, and refuse one that the dataset lacks.

        Args:
            name: The split's name.

        Returns:
            Its entry in the manifest.
        """
        if name not in self.manifest.splits:
            raise unknown(f"split of {self.location}:", name, self.manifest.splits)
        return self.manifest.splits[name]

    def column(self, name: str, split: str | None = None) -> list[Any]:
        """Read one column.

        Args:
            name: The column's name.
            split: The split to read. By default all are read, one after the other.

        Returns:
            A Python value per item.
        """
        splits = self.manifest.splits if split is None else [split]
        tables = (table for part in splits for table in self.tables(part, [name]))
        return [value for table in tables for value in table[name].to_pylist()]

    def extra_columns(self) -> list[str]:
        """List the columns that the format does not define.

        Returns:
            The names of `caption`, `path` and the user's own columns, as far as the dataset has them.
        """
        with self._open(next(iter(self.manifest.splits.values())).shards[0]) as file:
            return [name for name in file.schema_arrow.names if name not in OWN_COLUMNS]

    def labels(self, split: str | None = None) -> Labels:
        """Read the items' classes.

        Args:
            split: The split to read. By default all are read, one after the other.

        Returns:
            The labels, under the class list of the whole dataset.
        """
        values = self.column("label", split)
        rows = values if self.manifest.multi_label else [() if value is None else (value,) for value in values]
        return Labels.from_names(rows, self.manifest.classes)

    def features(self, split: str, rows: np.ndarray | None = None) -> Iterator[Features]:
        """Read one vector of each modality for each item: pooled if it has several, and zero if it has none.

        Args:
            split: The split to read.
            rows: Ascending positions of items in the split; all by default.

        Returns:
            A matrix per modality for each shard, in the stored precision.
        """
        for table in self.tables(split, MODALITIES, rows):
            yield {modality: to_matrix(table[modality]) for modality in MODALITIES}

    def vector_counts(self, split: str, modality: Modality) -> np.ndarray:
        """Count each item's vectors, without reading them.

        Args:
            split: The split to read.
            modality: Whose vectors to count.

        Returns:
            An int64 per item: 0 where it lacks the modality, and for text the number of its captions' vectors.
        """
        if modality not in self.manifest.counted:
            return np.ones(self.split(split).rows, dtype=np.int64)
        name = COUNT_COLUMN[modality]
        return np.concatenate([table[name].to_numpy() for table in self.tables(split, [name])], dtype=np.int64)

    def vectors(self, split: str, modality: Modality, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Read the items' own vectors: one for each caption, and none for an item that lacks the modality.

        Args:
            split: The split to read.
            modality: Whose vectors to read.
            rows: Ascending positions of items in the split; all by default.

        Returns:
            A matrix for each shard that holds any of the items, in the stored precision, with the vectors item after
            item. It has no rows if all of those items lack the modality.
        """
        if modality in self.manifest.pooled:
            name = VECTORS_COLUMN[modality]
            return (to_matrix(table[name]) for table in self.tables(split, [name], rows))
        if modality in self.manifest.counted:
            name = COUNT_COLUMN[modality]
            tables = self.tables(split, [modality, name], rows)
            return (to_matrix(table[modality])[table[name].to_numpy() > 0] for table in tables)
        return (to_matrix(table[modality]) for table in self.tables(split, [modality], rows))

    def tables(
        self, split: str, columns: Sequence[str] | None = None, rows: np.ndarray | None = None
    ) -> Iterator[pa.Table]:
        """Read any columns of any items.

        Args:
            split: The split to read.
            columns: The columns' names; all by default.
            rows: Ascending positions of items in the split; all by default.

        Returns:
            A table for each shard that holds any of the items.
        """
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
        """Refuse a missing, cut-off or replaced shard.

        Args:
            content: Whether to also read every value back, and compare it with the manifest's checksums.
        """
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
            # Arrow raises OSError for bad bytes too. An error of the system or the network does not mean damage.
            if isinstance(error, OSError) and (error.errno or "AWS Error" in str(error) or "google::" in str(error)):
                raise
            raise UserError(f"The shard {location} is damaged: {first_line(error)}. Import the data again.") from None
