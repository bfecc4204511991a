"""Joins the arrays of a layout into items, refusing those that do not line up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Items, Where
from data_loaders.datasets.labels import Labels
from data_loaders.sources import pairing
from data_loaders.sources.alignment import Alignment
from data_loaders.sources.arrays import Array, ArrayStack, read_cells
from data_loaders.sources.label_values import name_classes, read_labels, renamed
from data_loaders.sources.matching import Match
from data_loaders.sources.matrices import Stacked
from data_loaders.sources.names import as_text, check_ids, parse_splits
from data_loaders.sources.shards import require_same_shards
from data_loaders.sources.user_columns import with_user_columns

# COCO and Flickr30k have this many captions an image, and VSE++ and SCAN store them in order without saying so.
CAPTIONS_AN_IMAGE = 5
_IN_ORDER = (
    "There are five times as many texts as images, so each image got the next five texts. "
    "If they are in another order, give each text's image row with --text-row."
)
_NOT_PAIRED = "The image and text rows are not paired. To pair them within each class, pass --pair-within-class."
_NO_TEXT_ROW = "If an image has several texts or none, give each text's image row with --text-row."


def assemble(match: Match, *, pair_within_class: bool = False, join_on: Sequence[str] = ()) -> Items:
    """Join a layout's arrays into items.

    Args:
        match: The arrays, by their roles.
        pair_within_class: Whether images and texts only share a class, and are to be paired by it.
        join_on: The names of the id columns, if the user gave them, or "none" to join by position.

    Returns:
        The items. Their features are read only when they are asked for.
    """
    image, text, notes = _read_features(match)
    alignment = Alignment(match, image, join_on)
    text_row = match.columns("text_row")
    label_arrays, split_arrays = alignment.columns("labels"), alignment.columns("split")
    by_id = None if text_row or pair_within_class else alignment.item_of_text(text)
    labels, text_labels, label, text_label = _read_labels(match, label_arrays, image, text)
    items = Items(
        image=Stacked(image.arrays),
        text=Stacked(text.arrays),
        labels=labels,
        ids=_read_ids(alignment.ids(), image),
        splits=_read_splits(match, split_arrays, image),
        notes=notes,
        origins={"image": image.where, "text": text.where, "label": label.where},
    )
    if pair_within_class:
        _require_unpaired(match)
        text_splits = np.repeat(match.part_splits(), text.counts)
        items, item_of_text = pairing.pair_within_class(items, text_labels, text_splits, text_label.where)
    else:
        if text_row:
            item_of_text = pairing.read_text_row(text_row, image, text)
        elif by_id is not None:
            item_of_text = by_id
        elif list(text.counts) == [CAPTIONS_AN_IMAGE * count for count in image.counts]:
            item_of_text = np.repeat(np.arange(len(labels)), CAPTIONS_AN_IMAGE)
            items = replace(items, notes=[*notes, _IN_ORDER])
        else:
            require_same_shards([*image.arrays, *text.arrays])
            text.require_rows_of(image, _NOT_PAIRED if text_label.arrays else _NO_TEXT_ROW)
            item_of_text = np.arange(len(labels))
        if text_label.arrays:
            _require_same_labels(labels, text_labels, item_of_text, label.where, text_label.where)
    return with_user_columns(pairing.group_texts(items, item_of_text), match, alignment, image, text, item_of_text)


def _read_features(match: Match) -> tuple[ArrayStack, ArrayStack, list[str]]:
    """The images, the texts, and notes on how they were read."""
    images, texts = ([array.features() for array in match.arrays[role]] for role in ("image", "text"))
    used = "; ".join(f"{role} {', '.join(one.brief for one in arrays)}" for role, arrays in match.arrays.items())
    notes = [f"Read in the {match.layout.name} layout: {used}. {match.layout.note}".strip()]
    if match.part_splits()[-1] == "database" and match.arrays["image"][0] is match.arrays["image"][-1]:
        notes.append("There are no training arrays, so a copy of the database is the train split.")
    labels = match.columns("labels")
    if _are_columns(images, texts, labels, match.columns("text_row") or labels):
        images, texts = (list(map(_transposed, arrays)) for arrays in (images, texts))
        notes.append("The features are stored a vector a column, and were transposed.")
    return _feature_stack(images), _feature_stack(texts), notes


def _transposed(array: Array) -> Array:
    turned = Array(array.path, array.key, array.whole().T)
    turned.beside = array.siblings()
    return turned


def _are_columns(
    images: Sequence[Array], texts: Sequence[Array], per_image: Sequence[Array], per_text: Sequence[Array]
) -> bool:
    """Whether both modalities fit their arrays of a value a row by their columns, and not by their rows."""
    return len(images) == len(per_image) == len(per_text) and all(
        (image.shape[1], text.shape[1]) == (max(label.shape), max(other.shape)) != (image.shape[0], text.shape[0])
        for image, text, label, other in zip(images, texts, per_image, per_text, strict=True)
    )


def _feature_stack(arrays: Sequence[Array]) -> ArrayStack:
    for array in arrays:
        if array.shape[1] != arrays[0].shape[1]:
            raise UserError(f"{arrays[0]} has {arrays[0].shape[1]:,} columns, but {array} has {array.shape[1]:,}.")
    return ArrayStack(arrays, [array.shape[0] for array in arrays])


def _read_labels(
    match: Match, arrays: Sequence[Array], image: ArrayStack, text: ArrayStack
) -> tuple[Labels, Labels, ArrayStack, ArrayStack]:
    """The images' and the texts' labels, which are read together to share one class list, and the arrays of each."""
    text_arrays = match.columns("text_labels")
    images = sum(image.counts)
    if arrays:
        both, counts = read_labels([*arrays, *text_arrays], [*image.counts, *text.counts, images, sum(text.counts)])
    elif text_arrays:
        raise UserError("The texts have labels, and the images have none. Name the images' labels with --labels.")
    else:
        both, counts = Labels.from_names([()] * images), []
    label = ArrayStack(arrays, counts[: len(arrays)]) if arrays else image
    text_label = ArrayStack(text_arrays, counts[len(arrays) :])
    label.require_rows_of(image)
    if text_arrays:
        text_label.require_rows_of(text)
    classes = match.columns("classes")
    both = name_classes(both, classes[0]) if classes else renamed(both, both.classes)
    return both[:images], both[images:], label, text_label


def _read_strings(arrays: Sequence[Array], image: ArrayStack) -> tuple[list[str], Where]:
    cells, stack = read_cells(arrays, image)
    return list(map(as_text, cells)), stack.where


def _read_ids(arrays: Sequence[Array], image: ArrayStack) -> list[str]:
    if not arrays:
        return list(map(str, range(sum(image.counts))))
    ids, where = _read_strings(arrays, image)
    check_ids(ids, where, " To number the rows instead, pass --ids none.")
    return ids


def _read_splits(match: Match, arrays: Sequence[Array], image: ArrayStack) -> np.ndarray:
    if arrays:
        return parse_splits(*_read_strings(arrays, image))
    return np.repeat(match.part_splits(), image.counts)


def _require_unpaired(match: Match) -> None:
    """Refuse --pair-within-class where the files lack what it needs, or say how to pair."""
    if not match.columns("text_labels"):
        raise UserError("--pair-within-class needs the texts' own labels. Name them with --text-labels.")
    if "text_row" in match.arrays:
        raise UserError("text_row pairs the texts already. Leave out --pair-within-class, or pass --text-row none.")
    if "split" in match.arrays:
        raise UserError("--pair-within-class cannot tell the texts' splits from a split column. Pass --split none.")


def _require_same_labels(
    labels: Labels, text_labels: Labels, item_of_text: np.ndarray, where: Where, text_where: Where
) -> None:
    expected = labels[item_of_text]
    if len(differing := np.flatnonzero((expected.codes != text_labels.codes).any(axis=1))):
        row = int(differing[0])
        first, second = ("|".join(side[row : row + 1].names()[0]) for side in (expected, text_labels))
        raise UserError(
            f"{where(int(item_of_text[row]))} is {first!r}, but {text_where(row)} is {second!r}; "
            f"{len(differing):,} of {len(text_labels):,} rows differ.\n{_NOT_PAIRED}"
        )
