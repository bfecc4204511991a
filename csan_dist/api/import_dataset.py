"""Feature files, or a dataset to split anew -> a dataset."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tqdm import tqdm

from csan_dist.api.arguments import checked
from csan_dist.api.inspect_dataset import DatasetSummary, inspect_dataset
from csan_dist.runtime.shared_files import require_persistent
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import Items
from data_loaders.datasets.manifest import MANIFEST
from data_loaders.datasets.reader import Dataset
from data_loaders.datasets.splits import check_classes, complete_splits, splits_to_keep
from data_loaders.datasets.writer import write_dataset
from data_loaders.sources.assembly import assemble
from data_loaders.sources.catalog import Catalog
from data_loaders.sources.layouts import ArrayRole
from data_loaders.sources.matching import find_layout
from data_loaders.sources.names import read_splits
from data_loaders.sources.stored import stored_items

Addresses = Address | Sequence[Address]


@checked
def import_dataset(
    sources: Addresses | Location,
    out: Address | Location,
    *,
    splits: Address | None = None,
    seed: int = 0,
    val_from_test: int = 0,
    allow_unseen_classes: bool = False,
    pair_within_class: bool = False,
    image: Addresses = (),
    text: Addresses = (),
    labels: Addresses = (),
    text_labels: Addresses = (),
    text_row: Addresses = (),
    ids: Addresses = (),
    split: Addresses = (),
    classes: Addresses = (),
) -> DatasetSummary:
    """Turn feature files into a dataset, or split a dataset anew.

    The arguments from `image` on name arrays where the layout is not a known one: as `FILE:KEY`, as a KEY in
    `sources`, or as "none". Give one array for all rows, two for train and test, three for train, val and test, or
    four for those and a database.

    Args:
        sources: Feature files or their folder, or one dataset.
        out: A new folder, or an s3:// or gs:// URI.
        splits: A table, as `FILE[:COLUMN]`, that gives each id its split.
        seed: Seeds the cut of any split that the data lacks.
        val_from_test: How many of the first test rows to make the validation split.
        allow_unseen_classes: Whether to accept classes that are not in train.
        pair_within_class: Whether images and texts only share a class, and are to be paired by it.
        image: The images' features, a vector a row.
        text: The texts' features, a vector a row.
        labels: A class for each image, or a matrix of 0 and 1.
        text_labels: The texts' own labels.
        text_row: For each text, the row of its image, from 0.
        ids: A unique id for each image.
        split: Each image's split, by position.
        classes: The names of numbered classes, in order.

    Returns:
        What the new dataset holds.
    """
    target = require_persistent(out)
    target.refuse_if_occupied()
    arguments: dict[ArrayRole, Addresses] = {
        "image": image,
        "text": text,
        "labels": labels,
        "text_labels": text_labels,
        "text_row": text_row,
        "ids": ids,
        "split": split,
        "classes": classes,
    }
    named = {role: _listed(value) for role, value in arguments.items() if value}
    listed: Sequence[Address | Location] = [sources] if isinstance(sources, Location) else _listed(sources)
    is_dataset = any((Location.of(source) / MANIFEST).is_file() for source in listed)
    if is_dataset:
        if len(listed) > 1 or pair_within_class or named:
            raise UserError("A dataset can only be split anew: give it as the one source, and name no arrays.")
        items = stored_items(Dataset.open(listed[0]))
    else:
        try:
            items = _read_files(list(map(str, listed)), named, pair_within_class)
        except UserError:
            if split or not splits:
                raise
            # The table replaces the files' own splits, so a fault in those must not stop the import.
            items = _read_files(list(map(str, listed)), {**named, "split": ["none"]}, pair_within_class)

    if splits:
        given, split_notes = read_splits(splits, items.ids, items.splits)
    elif is_dataset and not val_from_test:
        given, split_notes = splits_to_keep(items.splits)
    else:
        given, split_notes = items.splits, []
    chosen, cut_notes = complete_splits(given, items.labels, seed, val_from_test)
    check_classes(chosen, items.labels, items.where("label"), allow_unseen=allow_unseen_classes)
    items = replace(items, splits=chosen, notes=[*items.notes, *split_notes, *cut_notes])
    with tqdm(desc="Importing", total=len(items.ids), unit=" items", delay=2) as bar:
        write_dataset(items, target, on_rows=bar.update)
    return inspect_dataset(out)


def _read_files(
    sources: Sequence[Address], named: Mapping[ArrayRole, Sequence[Address]], pair_within_class: bool
) -> Items:
    if not sources and not ("image" in named and "text" in named):
        raise UserError("Give the files or the folder to import, or name the arrays with --image and --text.")
    catalog = Catalog(sources)
    arrays = {
        role: [catalog.pick(value) for value in values if value != "none" or role in ("image", "text")]
        for role, values in named.items()
    }
    return assemble(find_layout(catalog, arrays), pair_within_class=pair_within_class)


def _listed(addresses: Addresses) -> list[Address]:
    return [addresses] if isinstance(addresses, str | os.PathLike) else list(addresses)
