"""Parquet files whose cells hold paths, or the bytes of the images themselves, as Hugging Face's do."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.sources.names import is_id_name
from data_loaders.sources.raw.images import Container, PackedImage
from data_loaders.sources.raw.listing import ImageCell, Listing
from data_loaders.sources.table_cells import Table, column_name, typed_table
from data_loaders.sources.table_files import holds_bytes, open_parquet, parquet_columns, reading

# This many images are in memory at once, whatever the size of a row group.
_BATCH_ROWS = 32


class ParquetCursor:
    """Reads the images of a Parquet file.

    Args:
        file: The file.
    """

    def __init__(self, file: Location) -> None:
        self._file, self._parquet = file, open_parquet(file)
        self._next: tuple[str, int, int] = ("", 0, 0)
        self._cells: Iterator[Any] = iter(())

    def read(self, position: tuple[str, int, int]) -> bytes:
        """The bytes in a cell, given its column, its row group and its row in that."""
        column, group, row = position
        if self._next[:2] != (column, group) or self._next[2] > row:
            self._cells, self._next = _cells(self._parquet, column, group), (column, group, 0)
        with reading(self._file, "Parquet", is_open=True):
            for _ in range(row - self._next[2]):
                next(self._cells, None)
            self._next = (column, group, row + 1)
            return bytes_and_path(next(self._cells, None))[0] or b""


def read_parquet(file: Location, root: Location) -> Listing:
    """Read a Parquet file. Its images are streamed, and not kept in memory.

    Args:
        file: The file.
        root: The folder where its paths start.

    Returns:
        Its rows.
    """
    parquet = open_parquet(file)
    packed = [field.name for field in parquet.schema_arrow if holds_bytes(field.type)]
    columns = [(name, _with_class_names(parquet, name, column)) for name, column in parquet_columns(file, packed)]
    rows = range(parquet.metadata.num_rows)
    table = Table(str(file), {}, rows, {}, unit="row") if packed and not columns else typed_table(str(file), columns)
    with reading(file, "Parquet"):
        return Listing(table, root, {column_name(name): _images(file, parquet, name, table) for name in packed})


def packed_in_parquet(file: Location, member: str) -> bytes:
    """Read one image by its address.

    Args:
        file: The Parquet file.
        member: What follows the `#`: the column, a slash and the row.

    Returns:
        The image's bytes.
    """
    (column, _, number), metadata = member.rpartition("/"), open_parquet(file).metadata
    row = int(number) if number.isdecimal() else metadata.num_rows
    for group in range(metadata.num_row_groups):
        if row < metadata.row_group(group).num_rows:
            return ParquetCursor(file).read((column, group, row))
        row -= metadata.row_group(group).num_rows
    raise UserError(f"{file} has no image {member}.")


def bytes_and_path(cell: Any) -> tuple[Any, str]:
    """Take an image's cell apart.

    Args:
        cell: The image's content, or Hugging Face's pair of `bytes` and `path`.

    Returns:
        The content or None, and the path or an empty string.
    """
    return (cell.get("bytes"), str(cell.get("path") or "")) if isinstance(cell, dict) else (cell, "")


def identity_of(content: bytes, path: str, table: Table, row: int) -> object:
    """Say which rows show the same image.

    Args:
        content: The image's bytes.
        path: The name of its file, if that is known.
        table: The other columns.
        row: Its row.

    Returns:
        A value that is equal where the bytes and the name are. Without a name, the id stands in: two products may
        share a photo.
    """
    name = path or next((table[column][row] for column in table.columns if is_id_name(column)), "")
    return hashlib.sha256(content).digest(), name


def _cells(parquet: pq.ParquetFile, column: str, group: int) -> Iterator[Any]:
    for batch in parquet.iter_batches(_BATCH_ROWS, row_groups=[group], columns=[column], use_threads=False):
        yield from batch.column(0).to_pylist() if batch.num_columns else ()


def _images(file: Location, parquet: pq.ParquetFile, column: str, table: Table) -> list[ImageCell]:
    container = Container(file, ParquetCursor)
    images: list[ImageCell] = []
    for group in range(parquet.num_row_groups):
        for row, cell in enumerate(_cells(parquet, column, group)):
            content, path = bytes_and_path(cell)
            if content:
                identity = identity_of(content, path, table, len(images))
                images.append(PackedImage(container, (column, group, row), f"{column}/{len(images)}", identity, path))
            else:
                images.append(path)
    return images


def _with_class_names(parquet: pq.ParquetFile, name: str, column: pa.Array) -> pa.Array:
    """Hugging Face stores a class as a number, or -1 for none, and the names in the file's metadata."""
    with suppress(KeyError, TypeError, ValueError, IndexError):
        names = json.loads(parquet.schema_arrow.metadata[b"huggingface"])["info"]["features"][name]["names"]
        return pa.array([None if code is None or code < 0 else names[code] for code in column.to_pylist()], pa.string())
    return column
