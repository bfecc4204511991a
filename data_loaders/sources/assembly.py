"""Joins the arrays of a layout into pairs, refusing those that do not line up."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Items, Where
from data_loaders.datasets.labels import Labels
from data_loaders.sources.arrays import Array
from data_loaders.sources.label_values import name_classes, read_labels, renamed
from data_loaders.sources.layouts import ArrayRole
from data_loaders.sources.matching import Match
from data_loaders.sources.matrices import Reordered, Stacked
from data_loaders.sources.names import as_text, check_ids, parse_splits

SPLITS_OF_PARTS = {1: [""], 2: ["train", "test"], 3: ["train", "val", "test"]}
_NOT_PAIRED = "The image and text rows are not paired. To pair them within each class, pass --pair-within-class."


@dataclass(frozen=True)
class _Stack:
    """The arrays of one role, one below the other."""

    arrays: Sequence[Array]
    counts: Sequence[int]

    def where(self, row: int) -> str:
        starts = [0, *itertools.accumulate(self.counts)]
        part = bisect_right(starts, row) - 1
        return self.arrays[part].where(row - starts[part])

    def require_rows_of(self, other: _Stack, advice: str = "") -> None:
        by_part = len(self.counts) == len(other.counts)
        for part in [slice(index, index + 1) for index in range(len(self.counts))] if by_part else [slice(None)]:
            if sum(self.counts[part]) != sum(other.counts[part]):
                sizes = [
                    f"{' + '.join(map(str, stack.arrays[part]))} has {sum(stack.counts[part]):,} rows"
                    for stack in (other, self)
                ]
                raise UserError(f"{sizes[0]}, but {sizes[1]}.\n{advice}".strip())


def assemble(match: Match, *, pair_within_class: bool = False) -> Items:
    images, texts = ([array.features() for array in match.arrays[role]] for role in ("image", "text"))
    if len(images) != len(texts) or len(images) not in SPLITS_OF_PARTS:
        raise UserError("Give --image and --text equally often: once; for train and test; or for train, val and test.")
    label_arrays, text_label_arrays = _columns(match, "labels", "label"), _columns(match, "text_labels", "label")
    used = "; ".join(f"{role} {', '.join(one.brief for one in arrays)}" for role, arrays in match.arrays.items())
    notes = [f"Read in the {match.layout.name} layout: {used}. {match.layout.note}".strip()]
    if _are_columns(images, texts, label_arrays):
        images, texts = ([Array(one.path, one.key, one[:].T) for one in arrays] for arrays in (images, texts))
        notes.append("The features are stored a vector a column, and were transposed.")
    image, text = _feature_stack(images), _feature_stack(texts)

    # Both modalities' labels are read together, so that they share one class list.
    expected = [*image.counts, *text.counts, sum(image.counts), sum(text.counts)]
    both, counts = Labels.from_names([()] * sum(image.counts)), [sum(image.counts)]
    if label_arrays:
        both, counts = read_labels([*label_arrays, *text_label_arrays], expected)
    label = _Stack(label_arrays or images, counts[: len(label_arrays)] or image.counts)
    text_label = _Stack(text_label_arrays, counts[len(label_arrays) :])
    label.require_rows_of(image)
    classes = _columns(match, "classes", "classes")
    both = name_classes(both, classes[0]) if classes else renamed(both, both.classes)
    labels, text_labels = both[: sum(image.counts)], both[sum(image.counts) :]

    pairs = Items(
        image=Stacked(images),
        text=Stacked(texts),
        labels=labels,
        ids=_read_ids(match, image),
        splits=_read_splits(match, image),
        notes=notes,
        origins={"image": image.where, "text": text.where, "label": label.where},
    )
    if row_arrays := _columns(match, "text_row", "text_row"):
        text_row = np.concatenate([array.values() for array in row_arrays]).astype(np.int64)
        order = np.argsort(text_row, kind="stable")
        return replace(
            pairs,
            text=pairs.text if (np.diff(text_row) >= 0).all() else Reordered(pairs.text, order),
            counts={"text": np.bincount(text_row, minlength=len(labels))},
        )
    if not text_label_arrays:
        if pair_within_class:
            raise UserError("--pair-within-class needs the texts' own labels. Name them with --text-labels.")
        text.require_rows_of(image)
        return pairs
    text_label.require_rows_of(text)
    if pair_within_class:
        return _paired_within_class(pairs, text_labels, image.counts, text.counts)
    text.require_rows_of(image, _NOT_PAIRED)
    if len(differing := np.flatnonzero((labels.codes != text_labels.codes).any(axis=1))):
        row = int(differing[0])
        first, second = ("|".join(side[row : row + 1].names()[0]) for side in (labels, text_labels))
        raise UserError(
            f"{label.where(row)} is {first!r}, but {text_label.where(row)} is {second!r}; "
            f"{len(differing):,} of {len(labels):,} rows differ.\n{_NOT_PAIRED}"
        )
    return pairs


def _columns(match: Match, role: ArrayRole, column: str) -> list[Array]:
    return [found for array in match.arrays.get(role, []) if (found := array.column(column)) is not None]


def _are_columns(images: Sequence[Array], texts: Sequence[Array], labels: Sequence[Array]) -> bool:
    """Whether both modalities fit the labels by their columns, and not by their rows."""
    return len(labels) == len(images) and all(
        image.shape[1] == text.shape[1] == max(label.shape) and not image.shape[0] == text.shape[0] == max(label.shape)
        for image, text, label in zip(images, texts, labels, strict=True)
    )


def _feature_stack(arrays: Sequence[Array]) -> _Stack:
    for array in arrays:
        if array.shape[1] != arrays[0].shape[1]:
            raise UserError(f"{arrays[0]} has {arrays[0].shape[1]:,} columns, but {array} has {array.shape[1]:,}.")
    return _Stack(arrays, [array.shape[0] for array in arrays])


def _read_cells(arrays: Sequence[Array], image: _Stack) -> tuple[list[str], Where]:
    parts = [array.values() for array in arrays]
    for array, part in zip(arrays, parts, strict=True):
        if part.ndim != 1:
            raise UserError(f"{array} should hold one value a row, and has the shape {part.shape}.")
    stack = _Stack(arrays, [len(part) for part in parts])
    stack.require_rows_of(image)
    return [as_text(value) for part in parts for value in part.tolist()], stack.where


def _read_ids(match: Match, image: _Stack) -> list[str]:
    arrays = _columns(match, "ids", "id")
    if not arrays:
        return list(map(str, range(sum(image.counts))))
    ids, where = _read_cells(arrays, image)
    check_ids(ids, where, " To number the rows instead, pass --ids none.")
    for other in match.other_ids:
        others, other_where = _read_cells([other], image)
        if (row := next((row for row, name in enumerate(ids) if name != others[row]), None)) is not None:
            raise UserError(
                f"{where(row)} is {ids[row]!r}, but {other_where(row)} is {others[row]!r}.\n"
                "Rows are joined by position: put the files' rows in one order."
            )
    return ids


def _read_splits(match: Match, image: _Stack) -> np.ndarray:
    if arrays := _columns(match, "split", "split"):
        return parse_splits(*_read_cells(arrays, image))
    return np.repeat(SPLITS_OF_PARTS[len(image.counts)], image.counts)


def _paired_within_class(
    pairs: Items, text_labels: Labels, image_counts: Sequence[int], text_counts: Sequence[int]
) -> Items:
    """In each array, the k-th image of a class gets the k-th text of that class."""
    if len(image_counts) == 1 and pairs.splits[0]:
        raise UserError("--pair-within-class cannot tell the texts' splits from one split column. Pass --split none.")

    def groups(labels: Labels, counts: Sequence[int]) -> list[tuple[int, ...]]:
        parts = np.repeat(np.arange(len(counts)), counts)
        return list(map(tuple, np.column_stack([parts, labels.codes]).tolist()))

    waiting: dict[tuple[int, ...], deque[int]] = defaultdict(deque)
    for row, group in enumerate(groups(text_labels, text_counts)):
        waiting[group].append(row)
    wanting = enumerate(groups(pairs.labels, image_counts))
    found = [
        (row, waiting[group].popleft()) for row, group in wanting if pairs.labels.codes[row, 0] >= 0 and waiting[group]
    ]
    if not found:
        raise UserError("No image shares its class with a text of the same split.")
    image_rows, text_rows = np.array(found).T
    left_out = f"{len(pairs.ids) - len(found):,} images and {len(text_labels) - len(found):,} texts"

    def through(column: str, rows: np.ndarray) -> Where:
        return lambda row: pairs.where(column)(int(rows[row]))

    return replace(
        pairs,
        image=pairs.image[:][image_rows],
        text=pairs.text[:][text_rows],
        labels=pairs.labels[image_rows],
        ids=[pairs.ids[row] for row in image_rows],
        splits=pairs.splits[image_rows],
        notes=[*pairs.notes, f"Images and texts were paired within each class, in order. {left_out} had no partner."],
        origins={name: through(name, text_rows if name == "text" else image_rows) for name in pairs.origins},
    )
