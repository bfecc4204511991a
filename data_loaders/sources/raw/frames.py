"""Data frames, whose image cells may be paths, bytes or PIL images."""

import os
from typing import Any

import pandas as pd

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.sources.raw.images import MemoryImage
from data_loaders.sources.raw.listing import ImageCell, Listing
from data_loaders.sources.raw.parquet import bytes_and_path, identity_of
from data_loaders.sources.table_cells import Table, column_name, typed_table
from data_loaders.sources.table_files import cell_text, frame_values, typed_values
from data_loaders.sources.tables import DATA_FRAME


def read_frame(frame: pd.DataFrame, root: Location) -> Listing:
    """Read a data frame.

    Args:
        frame: The data frame.
        root: The folder where its paths start.

    Returns:
        Its rows.
    """
    if frame.empty:
        raise UserError("The data frame has no rows.")
    columns, pictured = [], {}
    for name, cells in frame_values(frame):
        if cells.dtype.kind == "O" and any(map(_is_image, cells)):
            pictured[column_name(name)] = cells
        else:
            columns.append((name, typed_values(DATA_FRAME, cells)))
    table = typed_table(DATA_FRAME, columns) if columns else Table(DATA_FRAME, {}, range(len(frame)), {}, unit="row")
    images = {name: [_image(cell, table, row) for row, cell in enumerate(cells)] for name, cells in pictured.items()}
    return Listing(table, root, images)


def _is_image(cell: Any) -> bool:
    """A PIL image is known by one of its methods, because Pillow need not be installed."""
    return (
        isinstance(cell, bytes | bytearray) or hasattr(cell, "getbands") or (isinstance(cell, dict) and "bytes" in cell)
    )


def _image(cell: Any, table: Table, row: int) -> ImageCell:
    content, path = bytes_and_path(cell)
    if not _is_image(content):
        return path or (os.fspath(content) if isinstance(content, os.PathLike) else cell_text(content))
    if isinstance(content, bytes | bytearray):
        return MemoryImage(bytes(content), identity_of(bytes(content), path, table, row), path, f"of row {row}")
    return MemoryImage(content, identity_of(str(id(content)).encode(), path, table, row), path, f"of row {row}")
