"""Ids, class names and split names, from whatever a file holds for them."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address
from data_loaders.datasets.items import Where
from data_loaders.datasets.splits import SPLIT_DTYPE
from data_loaders.sources.table_cells import column_name
from data_loaders.sources.tables import find_table, read_table, split_key
from data_loaders.sources.written_lists import list_members

if TYPE_CHECKING:
    import pandas as pd

RETRIEVAL_SPELLINGS = {"query": "test", **dict.fromkeys(["database", "db", "retrieval", "gallery"], "database")}
"""These words also name files and folders that are no split, so in a name they give way to the other spellings."""
SPLIT_SPELLINGS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **RETRIEVAL_SPELLINGS,
}
_SPELLINGS_IN_NAMES = {**SPLIT_SPELLINGS, "tr": "train", "va": "val", "te": "test"}
COLUMN_SYNONYMS = {
    "image": ["images", "img", "image_path", "filepath", "file_path", "file_name", "filename", "path", "file"],
    "text": ["texts", "txt", "caption", "captions", "sentence", "tags"],
    "label": ["labels", "class", "category"],
    "split": ["splits", "subset", "set"],
    "id": ["ids"],
}
# How spreadsheets, R and pandas write a missing value. "None" is not here: it is a plausible class.
MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null"}
INDEX_COLUMN = "index"
"""The name of the column without a header in which a data frame's export holds its index."""


def is_id_name(name: str) -> bool:
    """Test a column's name.

    Args:
        name: Its header.

    Returns:
        Whether that calls it a column of ids, as `id`, `image_id`, `ProductID` and `sku` do.
    """
    words = column_name(re.sub(r"(?<=[a-z])(?=I[Dd]s?$)", "_", name))
    is_of_class = re.match(r"(class|category|cat|label)_", words)
    return not is_of_class and bool(re.fullmatch(r"(.*_)?(ids?|u?uid|sku)|key|imgid|imageid|cocoid", words))


def is_unnamed(name: str) -> bool:
    """Test a column's name.

    Args:
        name: Its name.

    Returns:
        Whether that is only its position, as in a file without a header.
    """
    return bool(re.fullmatch(r"column \d+", name))


def is_index_name(name: str) -> bool:
    """Test a column's name.

    Args:
        name: Its header.

    Returns:
        Whether pandas or R gives that name to a data frame's index.
    """
    return bool(re.fullmatch(r"|index|idx|level_0|unnamed:_0(\.\d+)?|_index_level_0_|\.\.\.1", column_name(name)))


def as_text(value: object) -> str:
    """Write a cell as its owner would.

    Args:
        value: A number, a string, bytes or a missing value.

    Returns:
        Its text, in which MATLAB's 7.0 is "7" and a missing value is empty.
    """
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if value is None or value != value:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


def class_names(cell: object) -> list[str]:
    """Read the classes in one cell.

    Args:
        cell: No class, one, or several as a tuple, as a list written as text, or between `|` signs.

    Returns:
        Their names, each in one spelling.
    """
    if (members := list_members(cell)) is not None:
        cell = tuple(members)
    parts = map(as_text, cell) if isinstance(cell, tuple) else as_text(cell).split("|")
    names = (unicodedata.normalize("NFC", " ".join(part.split())) for part in parts)
    return [_whole_number(name) for name in names if name.lower() not in MISSING_VALUES]


def check_ids(ids: Sequence[str], where: Where, advice: str = "") -> None:
    """Refuse an empty or repeated id.

    Args:
        ids: An id a row.
        where: Locates a row, for the message.
        advice: Added to the message about a repeated id.
    """
    first_row: dict[str, int] = {}
    for row, name in enumerate(ids):
        if not name:
            raise UserError(f"{where(row)}: the id is empty.")
        if first_row.setdefault(name, row) != row:
            raise UserError(f"{where(row)}: the id {name!r} is already that of {where(first_row[name])}.{advice}")


def parse_splits(values: Sequence[str], where: Where) -> np.ndarray:
    """Read a column of splits.

    Args:
        values: A split a row, in any of its spellings.
        where: Locates a row, to name one that is no split.

    Returns:
        "train", "val", "test" or "database" for each row.
    """
    splits = [SPLIT_SPELLINGS.get(value.lower()) for value in values]
    if None in splits:
        row = splits.index(None)
        raise UserError(f"{where(row)}: the split is {values[row]!r}, and should be train, val, test or database.")
    return np.array(splits, dtype=SPLIT_DTYPE)


def split_in_name(name: str) -> tuple[str | None, str]:
    """Find the split that a file's or an array's name mentions, as in `clip_train`, `I_db` or `test/price`.

    Args:
        name: A file's stem or an array's key.

    Returns:
        The split or None, and the name without that word.
    """
    words = re.split(r"[\s_./-]", name)
    found = [word for word in words if word.lower() in _SPELLINGS_IN_NAMES]
    if not found:
        return None, name
    word = min(found, key=lambda word: word.lower() in RETRIEVAL_SPELLINGS)
    words.remove(word)
    return _SPELLINGS_IN_NAMES[word.lower()], "_".join(words)


def read_splits(
    argument: Address | pd.DataFrame, ids: Sequence[str], present: np.ndarray | None
) -> tuple[np.ndarray, list[str]]:
    """Read each id's split from a table. It must list every id but those of a database, which then stay there.

    Args:
        argument: The table, as `FILE[:COLUMN]` or a data frame. Its ids may stand under any header.
        ids: The ids whose splits are wanted.
        present: The splits that the table replaces, if there are any.

    Returns:
        The split of each id, and a note if the table takes rows out of the database.
    """
    source, column = split_key(argument) if isinstance(argument, str | os.PathLike) else (argument, None)
    table = find_table(source, [["id"], [column or "split"]]) or read_table(source, [])
    path = source if isinstance(source, Path) else table.path
    wanted = set(ids)
    key = max(table.columns, key=lambda name: (len(wanted.intersection(table[name])), name == "id"))
    others = [name for name in table.columns if name != key and not is_index_name(name)]
    if column is None and "split" not in others and len(others) != 1:
        raise UserError(f"Name the column that holds the splits, as in {path}:COLUMN. Found: {', '.join(others)}.")
    check_ids(table[key], table.where)
    listed = parse_splits(table[column or ("split" if "split" in others else others[0])], table.where)
    database = [] if present is None else np.flatnonzero(present == "database").tolist()
    split_of = {ids[row]: "database" for row in database} | dict(zip(table[key], listed.tolist(), strict=True))
    if missing := [name for name in ids if name not in split_of]:
        raise UserError(
            f"{path} gives no split for {len(missing):,} of the {len(ids):,} ids, such as {missing[0]!r}. "
            f"Its own ids look like {table[key][0]!r}."
        )
    splits = np.array([split_of[name] for name in ids], dtype=SPLIT_DTYPE)
    notes = []
    if moved := int((splits[database] != "database").sum()):
        notes.append(f"{path.name} moves {moved:,} of the database's {len(database):,} rows to other splits.")
    return splits, notes


def is_number(text: str) -> bool:
    """Test a cell.

    Args:
        text: The cell.

    Returns:
        Whether Python reads it as a float.
    """
    try:
        float(text)
    except ValueError:
        return False
    return True


def _whole_number(name: str) -> str:
    """Undo what spreadsheets ("7,0") and numpy.savetxt ("7.0e+00") make of 7. "007" and "1.10" stay as they are."""
    return as_text(float(name.replace(",", "."))) if re.fullmatch(r"-?\d+([.,]00?|\.\d+e\+\d\d)", name) else name
