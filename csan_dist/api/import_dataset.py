"""Feature files, or a dataset to split anew -> a dataset."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tqdm import tqdm

from csan_dist.api.arguments import checked
from csan_dist.api.inspect_dataset import DatasetSummary, inspect_dataset
from csan_dist.runtime.placement import require_persistent
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import Items
from data_loaders.datasets.manifest import MANIFEST
from data_loaders.datasets.reader import Dataset
from data_loaders.datasets.splits import check_classes, complete_splits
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
    ids: Addresses = (),
    split: Addresses = (),
    classes: Addresses = (),
) -> DatasetSummary:
    """Turn feature files into a dataset, or split a dataset anew.

    `splits` is a table, as `FILE[:COLUMN]`, that gives each id its split. The arguments from `image` on name arrays
    where the layout is not a known one: as `FILE:KEY`, as a KEY in `sources`, or as "none". Give one array for all
    rows, two for train and test, or three for train, val and test.
    """
    target = require_persistent(out)
    target.refuse_if_occupied()
    arguments: dict[ArrayRole, Addresses] = {
        "image": image,
        "text": text,
        "labels": labels,
        "text_labels": text_labels,
        "ids": ids,
        "split": split,
        "classes": classes,
    }
    named = {role: _listed(value) for role, value in arguments.items() if value}
    if splits and not split:
        named["split"] = ["none"]  # The file's own splits are replaced, so a fault in them does not matter.
    listed: Sequence[Address | Location] = [sources] if isinstance(sources, Location) else _listed(sources)
    if any((Location.of(source) / MANIFEST).is_file() for source in listed):
        if len(listed) > 1 or pair_within_class or any(arguments.values()):
            raise UserError("A dataset can only be split anew: give it as the one source, and name no arrays.")
        pairs = stored_items(Dataset.open(listed[0]))
        given = pairs.splits if val_from_test else None
    else:
        pairs = _read_files(list(map(str, listed)), named, pair_within_class)
        given = pairs.splits

    chosen, notes = complete_splits(
        read_splits(splits, pairs.ids) if splits else given, pairs.labels, seed, val_from_test
    )
    check_classes(chosen, pairs.labels, pairs.where("label"), allow_unseen=allow_unseen_classes)
    with tqdm(desc="Importing", total=len(pairs.ids), unit=" pairs", delay=2) as bar:
        write_dataset(replace(pairs, splits=chosen, notes=[*pairs.notes, *notes]), target, on_rows=bar.update)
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
