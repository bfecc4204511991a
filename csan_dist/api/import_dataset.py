"""Feature files, arrays in memory, or a dataset to change -> a dataset."""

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
from data_loaders.datasets.splits import SPLITS, check_classes, complete_splits, splits_to_keep
from data_loaders.datasets.writer import write_dataset
from data_loaders.sources.assembly import assemble
from data_loaders.sources.catalog import Catalog, Source
from data_loaders.sources.layouts import ArrayRole
from data_loaders.sources.matching import find_layout
from data_loaders.sources.names import read_splits
from data_loaders.sources.replacing import with_new_columns, with_new_labels
from data_loaders.sources.stored import stored_items

Sources = Source | Sequence[Source]
"""One path, data frame or array, or a list of them."""


@checked
def import_dataset(
    sources: Sources = (),
    out: Address | Location | None = None,
    *,
    splits: Source | None = None,
    seed: int = 0,
    val_from_test: int = 0,
    allow_unseen_classes: bool = False,
    pair_within_class: bool = False,
    image: Sources = (),
    text: Sources = (),
    labels: Sources = (),
    text_labels: Sources = (),
    text_row: Sources = (),
    ids: Sources = (),
    split: Sources = (),
    classes: Sources = (),
    columns: Source | None = None,
    join_on: str | Sequence[str] = (),
) -> DatasetSummary:
    """Turn features into a dataset, or give a dataset other splits, labels or columns.

    The arguments from `image` to `classes` name arrays where the layout is not a known one: as `FILE:KEY`, as a KEY
    in `sources`, as a data frame or an array, or as "none". Give one array for all rows, or a list of two for train
    and test, three for train, val and test, or four for those and a database.

    A dataset that is given new `labels` or `columns` keeps its splits, unless `splits` or `val_from_test` is given too.

    Args:
        sources: Feature files or their folder, a data frame, a mapping of arrays, or one dataset.
        out: A new folder, or an s3:// or gs:// URI.
        splits: A table, as `FILE[:COLUMN]` or a data frame, that gives each id its split.
        seed: Seeds the cut of any split that the data lacks.
        val_from_test: How many of the first test rows to make the validation split.
        allow_unseen_classes: Whether to accept classes that are not in train.
        pair_within_class: Whether images and texts only share a class, and are to be paired by it.
        image: The images' features, a vector a row.
        text: The texts' features, a vector a row.
        labels: A class for each image, or a matrix of 0 and 1. For a dataset, a table with ids or a kept column.
        text_labels: The texts' own labels.
        text_row: For each text, the row of its image, from 0.
        ids: A unique id for each image.
        split: Each image's split, by position.
        classes: The names of numbered classes, in order.
        columns: A table whose columns are added to the items by id, in place of any that have the same names.
        join_on: The columns of ids by which files are joined, where that is in doubt, or "none" to join by position.

    Returns:
        What the new dataset holds.
    """
    if out is None:
        raise UserError("Say where to store the dataset, with `out`.")
    target = require_persistent(out)
    target.refuse_if_occupied()
    arguments: dict[ArrayRole, Sources] = {
        "image": image,
        "text": text,
        "labels": labels,
        "text_labels": text_labels,
        "text_row": text_row,
        "ids": ids,
        "split": split,
        "classes": classes,
    }
    named = {role: listed for role, value in arguments.items() if (listed := _listed(value))}
    if isinstance(classes, list | tuple) and len(classes) > 1:
        named["classes"] = [classes]  # The names themselves, since classes are not given split by split.
    given = list(sources) if isinstance(sources, list | tuple) else _listed(sources)
    keys = [join_on] if isinstance(join_on, str) else join_on
    is_dataset = any(_is_address(source) and (Location.of(source) / MANIFEST).is_file() for source in given)
    if is_dataset:
        if len(given) > 1 or pair_within_class or set(named) - {"labels", "classes"}:
            raise UserError("Give a dataset as the one source. Only its splits, labels and columns can be changed.")
        dataset = Dataset.open(given[0])
        items = stored_items(dataset)
    else:
        try:
            items = _read_features(given, named, pair_within_class, keys)
        except UserError:
            if "split" in named or splits is None:
                raise
            # The table replaces the files' own splits, so a fault in those must not stop the import.
            items = _read_features(given, {**named, "split": ["none"]}, pair_within_class, keys)
    if columns is not None:
        items = with_new_columns(items, columns, keys)
    if is_dataset and named:
        items = _relabelled(items, named, keys)

    if is_dataset and (named or columns is not None) and splits is None and not val_from_test:
        items = replace(items, split_from=dataset.manifest.split_from)
    else:
        items = _with_splits(items, splits, seed, val_from_test, is_dataset)
    check_classes(items.splits, items.labels, items.where("label"), allow_unseen=allow_unseen_classes)
    with tqdm(desc="Importing", total=len(items.ids), unit=" items", delay=2) as bar:
        write_dataset(items, target, on_rows=bar.update)
    return inspect_dataset(out)


def _read_features(
    sources: Sequence[Source], named: Mapping[ArrayRole, Sequence[Source]], pair_within_class: bool, keys: Sequence[str]
) -> Items:
    if not sources and not ("image" in named and "text" in named):
        raise UserError("Give the files or the folder to import, or name the arrays with --image and --text.")
    catalog = Catalog([str(source) if isinstance(source, Location) else source for source in sources])
    arrays = {
        role: [catalog.pick(value, role) for value in values if role in ("image", "text") or not _is_none(value)]
        for role, values in named.items()
    }
    return assemble(find_layout(catalog, arrays), pair_within_class=pair_within_class, join_on=keys)


def _relabelled(items: Items, named: Mapping[ArrayRole, Sequence[Source]], keys: Sequence[str]) -> Items:
    if len(named.get("labels", ())) != 1:
        raise UserError("Give a dataset's new labels once, as a table with ids or as the name of a kept column.")
    classes = next((value for value in named.get("classes", ()) if not _is_none(value)), None)
    return with_new_labels(items, named["labels"][0], classes, keys)


def _with_splits(items: Items, table: Source | None, seed: int, val_from_test: int, is_dataset: bool) -> Items:
    if table is not None:
        given, notes = read_splits(table, items.ids, items.splits)
    elif is_dataset and not val_from_test:
        given, notes = splits_to_keep(items.splits)
    else:
        given, notes = items.splits, []
    chosen, cut_notes = complete_splits(given, items.labels, seed, val_from_test)
    return replace(items, splits=chosen, notes=[*items.notes, *notes, *cut_notes])


def _is_address(value: object) -> bool:
    return isinstance(value, str | os.PathLike | Location)


def _is_none(value: object) -> bool:
    return isinstance(value, str) and value == "none"


def _listed(value: Sources) -> list[Source]:
    """A short list of paths or arrays has one for each split. Any other list is itself an array."""
    if value is None or (isinstance(value, str) and not value):
        return []
    if not isinstance(value, list | tuple):
        return [value]
    are_parts = len(value) <= len(SPLITS) and all(_is_address(one) or getattr(one, "shape", ()) for one in value)
    return list(value) if are_parts else [value]
