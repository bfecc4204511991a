"""Rows' classes, for single-label, multi-label and unlabelled rows alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

NO_CLASS = -1


@dataclass(frozen=True)
class Labels:
    """The classes of some rows. Indexing selects rows."""

    classes: tuple[str, ...]
    """The names of all classes."""
    codes: np.ndarray
    """`codes[row]` lists that row's positions in `classes`, ascending, padded at the end with NO_CLASS."""

    @classmethod
    def from_names(cls, rows: Sequence[Iterable[str]], classes: Sequence[str] | None = None) -> Labels:
        """Make labels from class names.

        Args:
            rows: The names of each row's classes.
            classes: All classes in order. By default those that occur: whole numbers by value, then others by name.

        Returns:
            The rows' labels.
        """
        if classes is None:
            classes = sorted({name for row in rows for name in row}, key=_natural_order)
        position = {name: code for code, name in enumerate(classes)}
        # Many rows have the same classes, so each distinct combination is encoded once.
        kinds: dict[tuple[str, ...], int] = {}
        kind_of_row = np.fromiter((kinds.setdefault(tuple(row), len(kinds)) for row in rows), np.int64, len(rows))
        listed = [sorted({position[name] for name in kind}) for kind in kinds]
        counts = np.array([len(row) for row in listed], dtype=np.int64)
        return cls(tuple(classes), pad_codes(np.array([code for row in listed for code in row]), counts)[kind_of_row])

    @classmethod
    def from_indicators(cls, matrix: np.ndarray, classes: Sequence[str] | None = None) -> Labels:
        """Make labels from a one-hot or multi-hot matrix.

        Args:
            matrix: A column for each class, which is positive in the rows that have the class.
            classes: The columns' names. By default they are numbered from 0.

        Returns:
            The rows' labels.
        """
        present = matrix > 0
        names = tuple(classes or map(str, range(matrix.shape[1])))
        return cls(names, pad_codes(np.nonzero(present)[1], present.sum(axis=1)))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> Labels:
        return Labels(self.classes, self.codes[rows])

    @property
    def is_multi(self) -> bool:
        """Whether some row has several classes."""
        return bool((self.codes[:, 1:] != NO_CLASS).any())

    @property
    def labelled(self) -> np.ndarray:
        """Whether each row has a class."""
        return self.codes[:, 0] != NO_CLASS

    def counts(self) -> np.ndarray:
        """The number of rows that have each class."""
        return np.bincount(self.codes[self.codes != NO_CLASS], minlength=len(self.classes))

    def names(self) -> list[list[str]]:
        """The names of each row's classes."""
        return [[self.classes[code] for code in row if code != NO_CLASS] for row in self.codes.tolist()]


def pad_codes(flat: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Lay out class positions as `Labels.codes`.

    Args:
        flat: The positions, row after row.
        counts: How many of them each row has.

    Returns:
        A matrix with at least one column, padded with NO_CLASS.
    """
    codes = np.full((len(counts), int(counts.max(initial=1))), NO_CLASS, dtype=np.int32)
    codes[np.arange(codes.shape[1]) < counts[:, None]] = flat
    return codes


def _natural_order(name: str) -> tuple[bool, int, str]:
    is_number = name.removeprefix("-").isdecimal()
    return not is_number, int(name) if is_number else 0, name
