"""Ids, class names and split names, from whatever a file holds for them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address
from data_loaders.datasets.items import Where
from data_loaders.sources.tables import read_table, split_key

SPLIT_SPELLINGS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
COLUMN_SYNONYMS = {
    "image": ["images", "img", "image_path", "filepath", "file_path", "file_name", "filename", "path", "file"],
    "text": ["texts", "txt", "caption", "captions", "sentence", "tags"],
    "label": ["labels", "class", "category"],
    "split": ["splits", "subset", "set"],
    "id": ["ids"],
}
# How spreadsheets, R and pandas write a missing value. "None" is not here: it is a plausible class.
_NO_LABEL = {"", "na", "n/a", "#n/a", "nan", "null"}


def as_text(value: object) -> str:
    """A cell as its owner would write it: MATLAB's 7.0 is "7", and a missing value is empty."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if value is None or value != value:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


def class_names(cell: object) -> list[str]:
    """The classes in one cell: none, one, or several as a tuple or between `|` signs."""
    parts = map(as_text, cell) if isinstance(cell, tuple) else as_text(cell).split("|")
    names = (unicodedata.normalize("NFC", " ".join(part.split())) for part in parts)
    return [_whole_number(name) for name in names if name.lower() not in _NO_LABEL]


def check_ids(ids: Sequence[str], where: Where, advice: str = "") -> None:
    first_row: dict[str, int] = {}
    for row, name in enumerate(ids):
        if not name:
            raise UserError(f"{where(row)}: the id is empty.")
        if first_row.setdefault(name, row) != row:
            raise UserError(f"{where(row)}: the id {name!r} is already that of {where(first_row[name])}.{advice}")


def parse_splits(values: Sequence[str], where: Where) -> np.ndarray:
    splits = [SPLIT_SPELLINGS.get(value.lower()) for value in values]
    if None in splits:
        row = splits.index(None)
        raise UserError(f"{where(row)}: the split is {values[row]!r}, and should be train, val or test.")
    return np.array(splits, dtype="<U5")


def read_splits(argument: Address, ids: Sequence[str]) -> np.ndarray:
    """The split of each id, from the table at `FILE[:COLUMN]`."""
    path, column = split_key(argument)
    table = read_table(path, ["id"])
    others = [name for name in table.columns if name != "id"]
    if column is None and "split" not in others and len(others) != 1:
        raise UserError(f"Name the column that holds the splits, as in {path}:COLUMN. Found: {', '.join(others)}.")
    check_ids(table["id"], table.where)
    splits = parse_splits(table[column or ("split" if "split" in others else others[0])], table.where)
    row_of = {name: row for row, name in enumerate(table["id"])}
    if missing := [name for name in ids if name not in row_of]:
        raise UserError(
            f"{path} gives no split for {len(missing):,} of the {len(ids):,} ids, such as {missing[0]!r}. "
            f"Its own ids look like {table['id'][0]!r}."
        )
    return splits[[row_of[name] for name in ids]]


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _whole_number(name: str) -> str:
    """Undo what spreadsheets ("7,0") and numpy.savetxt ("7.0e+00") make of 7. "007" and "1.10" stay as they are."""
    return as_text(float(name.replace(",", "."))) if re.fullmatch(r"-?\d+([.,]00?|\.\d+e\+\d\d)", name) else name
