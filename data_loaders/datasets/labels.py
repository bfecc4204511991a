"""Rows' classes, for single-label, multi-label and unlabelled rows alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

NO_CLASS = -1


@dataclass(frozen=True)
class Labels:
    """`codes[row]` lists that row's positions in `classes`, ascending, padded at the end with NO_CLASS."""

    classes: tuple[str, ...]
    codes: np.ndarray

    @classmethod
    def from_names(cls, rows: Sequence[Iterable[str]], classes: Sequence[str] | None = None) -> Labels:
        """From each row's class names. Classes that are whole numbers sort by value, others by name."""
        if classes is None:
            classes = sorted({name for row in rows for name in row}, key=_natural_order)
        position = {name: code for code, name in enumerate(classes)}
        kinds: dict[tuple[str, ...], int] = {}  # Rows are many, and their different labels few.
        kind_of_row = np.fromiter((kinds.setdefault(tuple(row), len(kinds)) for row in rows), np.int64, len(rows))
        listed = [sorted({position[name] for name in kind}) for kind in kinds]
        counts = np.array([len(row) for row in listed], dtype=np.int64)
        return cls(tuple(classes), pad_codes(np.array([code for row in listed for code in row]), counts)[kind_of_row])

    @classmethod
    def from_indicators(cls, matrix: np.ndarray, classes: Sequence[str] | None = None) -> Labels:
        """From a one-hot or multi-hot matrix, whose columns are named by their positions unless given."""
        present = matrix > 0
        names = tuple(classes or map(str, range(matrix.shape[1])))
        return cls(names, pad_codes(np.nonzero(present)[1], present.sum(axis=1)))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> Labels:
        return Labels(self.classes, self.codes[rows])

    @property
    def is_multi(self) -> bool:
        return bool((self.codes[:, 1:] != NO_CLASS).any())

    @property
    def labelled(self) -> np.ndarray:
        """Whether each row has a class."""
        return self.codes[:, 0] != NO_CLASS

    def counts(self) -> np.ndarray:
        """Rows per class."""
        return np.bincount(self.codes[self.codes != NO_CLASS], minlength=len(self.classes))

    def names(self) -> list[list[str]]:
        return [[self.classes[code] for code in row if code != NO_CLASS] for row in self.codes.tolist()]


def pad_codes(flat: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Lay out codes listed row after row, `counts[row]` of them each, as `Labels.codes`."""
    codes = np.full((len(counts), int(counts.max(initial=1))), NO_CLASS, dtype=np.int32)
    codes[np.arange(codes.shape[1]) < counts[:, None]] = flat
    return codes


def _natural_order(name: str) -> tuple[bool, int, str]:
    is_number = name.removeprefix("-").isdecimal()
    return not is_number, int(name) if is_number else 0, name
