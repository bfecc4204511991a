"""Tables whose cells have types: Parquet, JSON, JSON Lines, Excel and data frames."""

import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Location
from data_loaders.sources.limits import refuse_too_many_rows

if TYPE_CHECKING:
    import pandas as pd

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".json",)
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls")
TYPED_SUFFIXES = (*PARQUET_SUFFIXES, *JSON_SUFFIXES, *JSON_LINES_SUFFIXES, *EXCEL_SUFFIXES)
# Such a file is parsed whole, which takes five to ten times its size in memory. COCO's captions take 92 MB.
MAX_PARSED_BYTES = 2 << 30
# A sheet is held as a grid, blank cells included. This is a full-length sheet of 95 columns.
MAX_SHEET_CELLS = 100_000_000
# Records that each have keys of their own would make a grid that is almost all blank.
MAX_RECORD_KEYS = 2000
# A sheet states its size in its first few elements.
_SHEET_HEAD_BYTES = 4096
# Reads of this size keep a Parquet file streamed, in few requests to an object store.
_BUFFER_BYTES = 1 << 20


@contextmanager
def reading(file: Location, form: str, *, is_open: bool = False) -> Iterator[None]:
    """Wrap a block in which a library reads a user's file, and turn the library's errors into a `UserError`.

    Args:
        file: The file, which must exist.
        form: What it should be, such as "Parquet".
        is_open: Whether it is already open, and so is known to exist.
    """
    if not (is_open or file.is_file()):
        raise UserError(f"There is no file at {file}.")
    try:
        yield
    except UnicodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError, pa.ArrowException, CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{file} cannot be read as {form}: {first_line(error).rstrip('.')}.") from None


def open_parquet(file: Location) -> pq.ParquetFile:
    """Open a Parquet file for streaming.

    Args:
        file: The file.

    Returns:
        Its reader, once its size is known to be within the limit.
    """
    with reading(file, "Parquet"):
        parquet = pq.ParquetFile(file.open(), buffer_size=_BUFFER_BYTES, pre_buffer=False)
    refuse_too_many_rows(file, [parquet.metadata.num_rows])
    return parquet


def holds_bytes(kind: pa.DataType) -> bool:
    """Test a column's type.

    Args:
        kind: The type.

    Returns:
        Whether it holds files: as plain bytes, or as Hugging Face's pair of `bytes` and `path`.
    """
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def parquet_columns(file: Location, without: Sequence[str] = ()) -> list[tuple[str, pa.Array]]:
    """Read a Parquet file.

    Args:
        file: The file.
        without: Columns to leave unread.

    Returns:
        Each column with its name, except for a data frame's unnamed index.
    """
    parquet = open_parquet(file)
    names = [name for name in parquet.schema_arrow.names if name not in without and not name.startswith("__index_")]
    with reading(file, "Parquet"):
        table = parquet.read(names)
        table.validate(full=True)
        return [(name, _plain(column)) for name, column in zip(table.column_names, table.columns, strict=True)]


def load_json(file: Location) -> Any:
    """Parse a JSON file.

    Args:
        file: The file. It may also hold a value a line, as Hugging Face's and Spark's `.json` files do.

    Returns:
        Its value, or the list of its values.
    """
    with reading(file, "JSON"):
        _refuse_large(file, file.size())
        text = file.read().decode("utf-8-sig")
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
    return json_lines(file, io.StringIO(text))[0]


def json_lines(source: object, lines: Iterable[str]) -> tuple[list[Any], list[int]]:
    """Parse JSON Lines.

    Args:
        source: Names the file in messages.
        lines: Its lines.

    Returns:
        The value on each line that is not blank, and that line's number.
    """
    values, numbers = [], []
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                values.append(json.loads(line))
            except (ValueError, RecursionError) as error:
                raise UserError(f"{source}, line {number} is not JSON: {getattr(error, 'msg', error)}.") from None
            numbers.append(number)
    return values, numbers


def json_columns(source: object, value: Any) -> list[tuple[str, pa.Array]]:
    """Find the table in a JSON value.

    Args:
        source: Names the file in messages.
        value: A list of records, an object with one such list, or an object of columns as pandas writes it.

    Returns:
        Each column with its name.
    """
    if isinstance(value, dict):
        parts = list(value.values())
        lists_of_records = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
        are_lists = all(isinstance(part, list) for part in parts)
        if are_lists and {"columns", "data"} <= value.keys() and all(isinstance(row, list) for row in value["data"]):
            value = [dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"]]
        elif len(lists_of_records) == 1:
            value = lists_of_records[0]
        elif lists_of_records:
            raise UserError(f"{source} holds several lists of records, under {', '.join(value)}. Save one of them.")
        elif are_lists and len(set(map(len, parts))) == 1:
            return [(name, typed_values(source, part)) for name, part in value.items()]
        elif all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
            if all(key.isdecimal() for key in value):
                return json_columns(source, parts)
            return [(name, typed_values(source, [part[key] for key in parts[0]])) for name, part in value.items()]
        else:
            value = [value]
    if not isinstance(value, list) or not all(isinstance(record, dict) for record in value):
        raise UserError(f'{source} is no table. It should hold records, such as {{"image": "a.jpg", "text": "A dog"}}.')
    return record_columns(source, value)


def record_columns(source: object, records: Sequence[Mapping[str, Any]]) -> list[tuple[str, pa.Array]]:
    """Turn records into columns.

    Args:
        source: Names the file in messages.
        records: A row each. A key that a record lacks is a blank cell.

    Returns:
        Each column with its name.
    """
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) > MAX_RECORD_KEYS:
        raise UserError(f"The records of {source} have {len(names):,} keys, and the limit is {MAX_RECORD_KEYS:,}.")
    return [(name, typed_values(source, [record.get(name) for record in records])) for name in names]


def excel_sheets(file: Location) -> dict[str, list[list[Any]]]:
    """Read a workbook.

    Args:
        file: The file.

    Returns:
        The rows of each sheet, from its first. A blank cell is None, and a whole number is an integer.
    """
    with reading(file, "an Excel workbook"):
        _refuse_large(file, file.size())
        content = io.BytesIO(file.read())
        if zipfile.is_zipfile(content):
            _refuse_large_workbook(file, zipfile.ZipFile(content))
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        return {name: _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=True)) for name in book.sheet_names}


def frame_values(frame: "pd.DataFrame") -> list[tuple[str, "pd.Series"]]:
    """List a data frame's columns.

    Args:
        frame: The data frame.

    Returns:
        Each column with its name. An index that has a name counts as a column.
    """
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return [(str(name), column) for name, column in (frame.reset_index(levels) if levels else frame).items()]


def typed_values(source: object, values: "Sequence[Any] | pd.Series") -> pa.Array:
    """Give a column one type.

    Args:
        source: Names the table in messages.
        values: Its cells.

    Returns:
        The cells in their common type. If they have none they are text, in which a list or an object is JSON.
    """
    try:
        try:
            column = _plain(pa.array(values, from_pandas=True))
            # Parquet cannot store an object that has no keys.
            if "struct<>" not in str(column.type):
                return column
        except (pa.ArrowException, OverflowError, TypeError):
            pass
        return pa.array([_written(value) for value in values], pa.string())
    except UnicodeError as error:
        raise UserError(f"{source} holds text that is not valid Unicode: {first_line(error)}.") from None


def cell_text(value: Any) -> str:
    """Write a typed cell as it would stand in a text table.

    Args:
        value: The cell.

    Returns:
        Its text. A missing value is empty, 7.0 is "7", and the members of a list stand between `|` signs.
    """
    if isinstance(value, str):
        return value.strip()
    return "|".join(map(cell_text, value)) if isinstance(value, list) else _written(value) or ""


def _written(value: Any) -> str | None:
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(value.tolist() if isinstance(value, np.ndarray) else value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    is_missing = value is None or type(value).__name__ == "NAType" or value != value
    return None if is_missing else str(_whole(value))


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array of the ordinary type, whether the column was chunked, categorical or of large strings."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_text = pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.string()) if is_text or pa.types.is_null(column.type) else column


def _sheet_rows(sheet: CalamineSheet) -> list[list[Any]]:
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for row in rows:
        row[:] = [None if cell == "" else _whole(cell) for cell in row]
    # A cell that is merged over several rows is seen in all of them, but stored only in the first.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _refuse_large(file: Location, size: int) -> None:
    if size > MAX_PARSED_BYTES:
        raise UserError(
            f"{file} holds {size:,} bytes, and the limit for its form is {MAX_PARSED_BYTES:,}. "
            "Save it as Parquet or CSV."
        )


def _refuse_large_workbook(file: Location, archive: zipfile.ZipFile) -> None:
    parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
    _refuse_large(file, sum(part.file_size for part in parts))
    for part in parts:
        with archive.open(part) as sheet:
            corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', sheet.read(_SHEET_HEAD_BYTES))
        if corner:
            columns = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(corner[1])))
            if columns * int(corner[2]) > MAX_SHEET_CELLS:
                raise UserError(
                    f"A sheet of {file} reaches to the cell {corner[1].decode()}{int(corner[2])}, and the limit is "
                    f"{MAX_SHEET_CELLS:,} cells. Delete what lies outside the table."
                )
