"""Labels from the many ways in which files spell them."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.labels import NO_CLASS, Labels, pad_codes
from data_loaders.sources.arrays import Array
from data_loaders.sources.names import as_text, class_names, is_id_name, is_index_name
from data_loaders.sources.written_lists import list_members

_FLAGS = {
    **dict.fromkeys(["0", "0.", "0.0", "False", "false"], 0),
    **dict.fromkeys(["1", "1.", "1.0", "True", "true"], 1),
}


class _Names(tuple[str, ...]):
    """A row's classes, which are names even if they are "0" and "1"."""


def read_labels(arrays: Sequence[Array], feature_rows: Sequence[int]) -> tuple[Labels, list[int]]:
    """Read several arrays of labels under one class list.

    Args:
        arrays: Each holds a value a row, or a matrix of indicators.
        feature_rows: The row counts to expect, which tell whether a matrix is transposed.

    Returns:
        The labels of all rows, and how many rows each array has.
    """
    parts = [_with_lists_read(array.values()) for array in arrays]
    if all(part.ndim == 2 and len(part) not in feature_rows and part.shape[1] in feature_rows for part in parts):
        parts = [part.T for part in parts]
    for array, part in zip(arrays, parts, strict=True):
        if part.shape[1:] != parts[0].shape[1:]:
            raise UserError(f"The labels differ in width: {arrays[0]} is {parts[0].shape} and {array} is {part.shape}.")
        _check_values(array, part)
    counts = [len(part) for part in parts]
    if parts[0].ndim == 2:
        return Labels.from_indicators(np.concatenate(parts)), counts
    return labels_from_cells([cell for part in parts for cell in part.tolist()]), counts


def indicator_columns(columns: Sequence[Array]) -> Array | None:
    """Read a table that has a column of 0 and 1 for each class, under the class's name.

    Args:
        columns: The table's columns.

    Returns:
        The classes of each row, or None if the table has columns other than those and its ids.
    """
    ids = [column for column in columns if is_id_name(column.title) or is_index_name(column.title)]
    classes = [column for column in columns if column not in ids]
    flags = [[_FLAGS.get(as_text(cell)) for cell in column.values().tolist()] for column in classes]
    if len(classes) < 2 or any(None in column for column in flags):
        return None
    names = [column.title for column in classes]
    rows = (_Names(itertools.compress(names, row)) for row in zip(*flags, strict=True))
    labels = Array(columns[0].path, "", np.fromiter(rows, dtype=object, count=len(flags[0])))
    labels.beside = ids
    return labels


def labels_from_cells(cells: Iterable[object]) -> Labels:
    """Read labels from a value per row. -1 means unlabelled, as in scikit-learn, unless the classes are -1 and 1.

    Args:
        cells: Each row's class, or its several classes.

    Returns:
        The rows' labels.
    """
    # Each distinct value is parsed once.
    position: dict[object, int] = {}
    keys = (tuple(cell) if isinstance(cell, list | np.ndarray) else cell for cell in cells)
    rows = np.array([position.setdefault(key, len(position)) for key in keys], dtype=np.int64)
    distinct = [class_names(key) for key in position]
    if {name for names in distinct for name in names} != {"-1", "1"}:
        distinct = [[name for name in names if name != "-1"] for names in distinct]
    return Labels.from_names(distinct)[rows]


def name_classes(labels: Labels, listed: Array) -> Labels:
    """Replace class numbers by names.

    Args:
        labels: Labels whose classes are numbered from 0 or from 1.
        listed: Exactly one name for each number. A list of any other length could shift every name by one.

    Returns:
        The labels under those names.
    """
    names = [as_text(value) for value in listed.values().tolist()]
    numbers = [int(name) for name in labels.classes if name.isdecimal()]
    if not numbers or len(numbers) < len(labels.classes):
        raise UserError(f"{listed} names classes by number, and the labels are not numbers. Pass --classes none.")
    first = min(1, *numbers)
    if max(numbers) - first + 1 != len(set(names)) or len(set(names)) != len(names):
        raise UserError(
            f"{listed} lists {len(set(names))} distinct names in {len(names)} rows, from {names[0]!r} on, and the "
            f"labels run from {first} to {max(numbers)}.\nMake it one name a class, or pass --classes none."
        )
    return renamed(labels, [names[number - first] for number in numbers])


def renamed(labels: Labels, names: Sequence[str]) -> Labels:
    """Rename classes, and drop those that have no rows.

    Args:
        labels: The labels.
        names: The new name of each of their classes.

    Returns:
        The same rows, with the classes sorted by their new names.
    """
    present = np.flatnonzero(labels.counts()).tolist()
    target = Labels.from_names([[names[code]] for code in present])
    last = len(target.classes)
    new_codes = np.full(len(names) + 1, last)  # NO_CLASS picks the last entry, and so sorts to the end.
    new_codes[present] = target.codes[:, 0]
    codes = np.sort(new_codes[labels.codes], axis=1)
    return Labels(target.classes, pad_codes(codes[codes != last], (labels.codes != NO_CLASS).sum(axis=1)))


def _with_lists_read(values: np.ndarray) -> np.ndarray:
    """Lists of 0 and 1 of one length are a matrix of indicators. Other lists name a row's several classes."""
    if values.ndim != 1 or values.dtype.kind not in "OU":
        return values
    rows: list[list[bool] | None] = []
    for cell in values.tolist():
        members = cell if isinstance(cell, list | tuple | np.ndarray) else list_members(cell)
        if members is None and not as_text(cell):
            rows.append(None)
        elif (
            members is not None
            and not isinstance(cell, _Names)
            and set(flags := [_FLAGS.get(as_text(member)) for member in members]) <= {0, 1}
        ):
            rows.append(list(map(bool, flags)))
        else:
            return values
    widths = {len(row) for row in rows if row is not None}
    if len(widths) != 1 or (width := widths.pop()) < 2:
        return values
    return np.array([row or [False] * width for row in rows])


def _check_values(array: Array, values: np.ndarray) -> None:
    if values.ndim > 2 or (values.ndim == 2 and values.dtype.kind not in "biuf"):
        raise UserError(f"{array} should hold a label a row, or a matrix of 0 and 1, and has the shape {values.shape}.")
    if values.dtype == object and all(isinstance(value, float | None) for value in values):
        values = values.astype(float)
    if values.ndim == 2:
        wrong, rule = ~np.isin(values, (-1, 0, 1)).all(axis=1), "a label matrix holds only 0 and 1"
    elif values.dtype.kind == "f":
        wrong, rule = np.isinf(values) | (np.isfinite(values) & (values != values.round())), "a class is a whole number"
    else:
        return
    if wrong.any():
        row = int(wrong.argmax())
        raise UserError(f"{array.where(row)} is {np.array2string(values[row], threshold=8)}, and {rule}.")
