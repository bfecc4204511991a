"""What an index is made from: a dataset, a feature file, a folder of images, or a table of texts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from csan_dist.evaluation.protocols import Rows, read_rows
from csan_dist.models.saved import RetrievalModel
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import MODALITIES, Modality, stored_features
from data_loaders.datasets.manifest import MANIFEST
from data_loaders.datasets.reader import Dataset
from data_loaders.sources.captions import COLUMN_SYNONYMS, default_ids
from data_loaders.sources.catalog import Catalog
from data_loaders.sources.class_folders import IMAGE_SUFFIXES, visible_files
from data_loaders.sources.label_values import as_text, read_labels
from data_loaders.sources.tables import find_table, split_key

_ROWS_AT_ONCE = 4096
"""Bounds the memory of a feature file's rows on their way to vectors."""
_RAW_AT_ONCE = 32
"""Two of an encoder's batches, so that the progress bar moves often."""


@dataclass(frozen=True)
class Gallery:
    """The items of an index, before they are embedded."""

    items: pa.Table
    """`id`, and where known `label`, `split`, `caption` and `path`."""
    features: dict[Modality, Callable[[], Iterator[np.ndarray]]]
    """Each modality's rows, a part at a time."""
    item_rows: dict[Modality, np.ndarray] = field(default_factory=dict)
    """For a modality that some items lack, the ascending rows in `items` of those that have it."""


def dataset_at(source: Address) -> Dataset | None:
    """The dataset that a gallery's address names, if it names one."""
    location = Location.of(source)
    return Dataset.open(location) if not location.is_local or (location / MANIFEST).is_file() else None


def read_gallery(source: Address, model: RetrievalModel, modality: Modality | None, splits: Sequence[str]) -> Gallery:
    """Opens a gallery. Raw images and texts are encoded only once its features are asked for.

    Args:
        source: A dataset, a feature file as `FILE[:KEY]`, a folder of images, or a table of texts.
        model: Whose encoders are to make the features of raw items.
        modality: The only one to take, if not all that there are.
        splits: Those of a dataset to take; all if empty.
    """
    if dataset := dataset_at(source):
        return _of_dataset(dataset, model, modality, splits)
    location = Location.of(source)
    if splits:
        raise UserError(f"{location} is not a dataset, so it has no splits to choose from.")
    path = Path(location.path)
    if path.is_dir():
        files = [file for file in visible_files(path) if file.suffix.lower() in IMAGE_SUFFIXES]
        if not files:
            raise UserError(f"{path} is not a dataset, and there are no images under it.")
        return _of_raw({"id": default_ids(files), "path": list(map(str, files))}, files, model, "image")
    is_table = path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file()
    if is_table and (table := find_table(path, [["text"]], COLUMN_SYNONYMS)):
        if "" in table["text"]:
            raise UserError(f"{table.where(table['text'].index(''))}: the text cell is empty.")
        columns = {"id": list(map(str, range(len(table))))} | {
            k: table[k] for k in ("id", "label") if k in table.columns
        }
        return _of_raw(columns | {"caption": table["text"]}, table["text"], model, "text")
    return _of_features(source, model, modality)


def _of_dataset(dataset: Dataset, model: RetrievalModel, modality: Modality | None, splits: Sequence[str]) -> Gallery:
    model.check_fits(dataset)
    names = list(dict.fromkeys(splits or dataset.manifest.splits))
    wanted = ["id", "label", "split", "caption", "path"]  # Parquet's reader passes over columns that are not there.
    items = pa.concat_tables(table for name in names for table in dataset.tables(name, wanted))

    features: dict[Modality, Callable[[], Iterator[np.ndarray]]] = {}
    item_rows: dict[Modality, np.ndarray] = {}
    for wanted_modality in [modality] if modality else MODALITIES:
        has_it = {name: dataset.vector_counts(name, wanted_modality) > 0 for name in names}
        rows = [Rows(name, wanted_modality, tuple(np.flatnonzero(has).tolist())) for name, has in has_it.items()]
        if (has_vector := np.concatenate(list(has_it.values()))).any():
            features[wanted_modality] = partial(_stored_parts, dataset, rows)
            item_rows |= {} if has_vector.all() else {wanted_modality: np.flatnonzero(has_vector)}
    if not features:
        raise UserError(f"These splits of {dataset.location} hold no {modality or 'vector'}s.")
    return Gallery(items, features, item_rows)


def _stored_parts(dataset: Dataset, rows: Sequence[Rows]) -> Iterator[np.ndarray]:
    return (part for of_split in rows for part in read_rows(dataset, of_split))


def _of_raw(columns: dict[str, list[str]], raw: Sequence[object], model: RetrievalModel, modality: Modality) -> Gallery:
    def parts() -> Iterator[np.ndarray]:
        encoder = model.encoder(modality)
        if modality == "image":
            from csan_dist.encoders.images import check_image

            for path in columns["path"]:
                check_image(Path(path))
        for start in tqdm(range(0, len(raw), _RAW_AT_ONCE), desc="Encoding", unit=" batches", delay=2):
            yield encoder.encode(raw[start : start + _RAW_AT_ONCE])

    return Gallery(pa.table(columns), {modality: parts})


def _of_features(source: Address, model: RetrievalModel, modality: Modality | None) -> Gallery:
    """The named array, else those called `image` and `text`, else the only one; with any `id` and `label` beside."""
    path, key = split_key(source)
    catalog = Catalog([path])
    named = {array.key.lower(): array for array in catalog.arrays}
    arrays = {m: named[m].features() for m in MODALITIES if m in named and not key and modality in (None, m)}
    if not arrays:
        array = catalog.pick(source).features()
        arrays = {modality or model.modality_of(array.shape[1]): array}
    rows = next(iter(arrays.values())).shape[0]
    columns: dict[str, Sequence[object]] = {"id": list(map(str, range(rows)))}
    if "id" in named:
        columns["id"] = [as_text(value) for value in named["id"].values().tolist()]
    if "label" in named:
        labels, _ = read_labels([named["label"]], [rows])
        columns["label"] = labels.names() if labels.is_multi else [next(iter(names), None) for names in labels.names()]
    sizes = {name: len(values) for name, values in columns.items()} | {m: a.shape[0] for m, a in arrays.items()}
    if set(sizes.values()) != {rows}:
        raise UserError(f"The arrays of {path} differ in their rows: {sizes}.")

    def parts(modality: Modality) -> Callable[[], Iterator[np.ndarray]]:
        array = arrays[modality]
        return lambda: (
            stored_features(array[start : start + _ROWS_AT_ONCE], lambda row, start=start: array.where(start + row))  # type: ignore[misc]
            for start in range(0, rows, _ROWS_AT_ONCE)
        )

    return Gallery(pa.table(columns), {m: parts(m) for m in arrays})
