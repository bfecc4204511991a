"""Gives each text its item, where the rows of the texts are not simply those of the images."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Items, Where
from data_loaders.datasets.labels import Labels
from data_loaders.sources.arrays import Array, ArrayStack, read_cells
from data_loaders.sources.matrices import Reordered
from data_loaders.sources.names import as_text, is_number

LONE_TEXT_PREFIX = "text-"
"""A text that has no image is named by this and its row."""


def read_text_row(arrays: Sequence[Array], image: ArrayStack, text: ArrayStack) -> np.ndarray:
    """Read which image each text describes.

    Args:
        arrays: One `text_row` array that counts through all images, or one per split that counts within the split.
        image: The images' features.
        text: The texts' features.

    Returns:
        For each text, the row of its image among all images.
    """
    if len(arrays) not in (1, len(image.counts)):
        raise UserError("Give --text-row once, or as often as --image.")
    cells, stack = read_cells(arrays, text, "text_row needs an image's row for each text. Or pass --text-row none.")
    image_counts = image.counts if len(arrays) > 1 else [sum(image.counts)]
    images_of_text = np.repeat(image_counts, stack.counts)
    text_row = np.empty(len(cells), dtype=np.int64)
    for row, (cell, images) in enumerate(zip(map(as_text, cells), images_of_text.tolist(), strict=True)):
        number = float(cell) if is_number(cell) else math.nan
        if not (number.is_integer() and 0 <= number < images):
            hint = " If the rows are counted from 1, subtract 1." if number == images else ""
            raise UserError(
                f"{stack.where(row)} is {cell!r}, and should be an image's row, from 0 to {images - 1:,}.{hint}"
            )
        text_row[row] = int(number)
    return text_row + np.repeat(np.cumsum(image_counts) - image_counts, stack.counts)


def pair_within_class(
    items: Items, text_labels: Labels, text_splits: np.ndarray, text_label_where: Where
) -> tuple[Items, np.ndarray]:
    """Give the k-th image of a class the k-th text of that class and split. Each text left over becomes an item.

    Args:
        items: An item for each image, with all texts in their file's order.
        text_labels: Each text's classes.
        text_splits: Each text's split.
        text_label_where: Locates a text's label.

    Returns:
        The items with those of the leftover texts at their end, and the item of each text.
    """
    waiting: dict[tuple[object, ...], deque[int]] = defaultdict(deque)
    for row, (split, codes) in enumerate(zip(text_splits.tolist(), text_labels.codes.tolist(), strict=True)):
        waiting[split, *codes].append(row)
    item_of_text = np.full(len(text_labels), -1)
    for row in np.flatnonzero(items.labels.labelled).tolist():
        if texts := waiting[items.splits[row], *items.labels.codes[row].tolist()]:
            item_of_text[texts.popleft()] = row
    lone = np.flatnonzero(item_of_text < 0)
    images, pairs = len(items.ids), len(text_labels) - len(lone)
    if not pairs:
        raise UserError("No image shares its class with a text of the same split.")
    item_of_text[lone] = images + np.arange(len(lone))

    prefix = LONE_TEXT_PREFIX
    while any(name.startswith(prefix) for name in items.ids):
        prefix += LONE_TEXT_PREFIX
    note = "Images and texts were paired within each class, in order."
    if len(lone) or images > pairs:
        note += f" {images - pairs:,} images and {len(lone):,} texts had no partner, and are items of their own."

    def label_where(row: int) -> str:
        return items.where("label")(row) if row < images else text_label_where(int(lone[row - images]))

    extended = replace(
        items,
        labels=Labels(items.labels.classes, np.concatenate([items.labels.codes, text_labels.codes[lone]])),
        ids=[*items.ids, *(f"{prefix}{row}" for row in lone)],
        splits=np.concatenate([items.splits, text_splits[lone]]),
        notes=[*items.notes, note],
        origins={**items.origins, "label": label_where},
        counts={"image": np.repeat([1, 0], [images, len(lone)])},
    )
    return extended, item_of_text


def group_texts(items: Items, item_of_text: np.ndarray) -> Items:
    """Put the texts in the order of their items. An item's own texts keep their order.

    Args:
        items: The items, with all texts in their file's order.
        item_of_text: The item of each text.

    Returns:
        The items with their texts and their counts of texts.
    """
    order = np.argsort(item_of_text, kind="stable")
    return replace(
        items,
        text=items.text if (np.diff(item_of_text) >= 0).all() else Reordered(items.text, order),
        counts={**items.counts, "text": np.bincount(item_of_text, minlength=len(items.ids))},
        origins={**items.origins, "text": lambda row: items.where("text")(int(order[row]))},
    )
