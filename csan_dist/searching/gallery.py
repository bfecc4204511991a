"""What an index is made from: a dataset, a feature file, or raw images and texts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from csan_dist.evaluation.protocols import Rows, read_rows
from csan_dist.models.saved import RetrievalModel
from csan_dist.searching.feature_gallery import feature_gallery
from csan_dist.searching.gallery_items import Gallery, Indexer, Part, with_own_columns
from csan_dist.searching.raw_gallery import raw_gallery
from csan_dist.searching.sample_queries import sampled
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.columns import STRING_COLUMNS
from data_loaders.datasets.items import MODALITIES, Modality
from data_loaders.datasets.manifest import MANIFEST
from data_loaders.datasets.reader import Dataset
from data_loaders.sources.raw.listing import NoHeaderError
from data_loaders.sources.raw.options import RawOptions
from data_loaders.sources.raw.reader import RawSource, read_raw
from data_loaders.sources.raw.roles import is_image_column, is_known_name
from data_loaders.sources.raw.shards import SHARD_SUFFIXES
from data_loaders.sources.table_cells import column_name
from data_loaders.sources.table_files import PARQUET_SUFFIXES, TYPED_SUFFIXES, holds_bytes, open_parquet
from data_loaders.sources.tables import split_key

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
"""A file with one of these endings is a table of raw items if it has such a header, and otherwise a matrix."""


def dataset_at(source: RawSource) -> Dataset | None:
    """The dataset that a gallery's address names, if it names one.

    Args:
        source: As for `read_gallery`.
    """
    if isinstance(source, pd.DataFrame):
        return None
    location = Location.of(source)
    return Dataset.open(location) if not location.is_file() and (location / MANIFEST).is_file() else None


def read_gallery(
    source: RawSource, indexer: Indexer, modality: Modality | None, splits: Sequence[str], options: RawOptions
) -> Gallery:
    """Opens a gallery. Raw images and texts are encoded only once its features are asked for.

    Args:
        source: A dataset, a feature file as `FILE[:KEY]`, or raw data.
        indexer: Whose encoders are to make the features of raw items.
        modality: The only one to take, if not all that there are.
        splits: Those of a dataset to take; all if empty.
        options: What the user said about raw data.
    """
    model, names_columns = indexer.model, options != RawOptions(is_gallery=True)
    if dataset := dataset_at(source):
        if names_columns:
            raise UserError(f"{dataset.location} is a dataset. Columns, --images and --quoting go with raw data.")
        return _of_dataset(dataset, model, modality, splits)
    if splits:
        raise UserError("The gallery is not a dataset, so it has no splits to choose from.")
    if isinstance(source, pd.DataFrame) or names_columns or not _holds_features(source):
        return raw_gallery(read_raw(source, options), indexer, modality)
    if Path(source).suffix.lower() not in _TEXT_SUFFIXES:
        return feature_gallery(source, model, modality)
    try:
        return raw_gallery(read_raw(source, options), indexer, modality)
    except NoHeaderError as as_table:
        try:
            return feature_gallery(source, model, modality)
        except UserError as as_features:
            raise UserError(f"As features: {as_features}\nAs a table: {as_table}") from None


def _holds_features(source: Address) -> bool:
    """Whether a source may be a feature file. A Parquet file is one if it has vectors, and no raw images or texts."""
    if "://" in str(source):
        return False
    path, key = split_key(source)
    name = path.name.lower()
    if name.endswith(PARQUET_SUFFIXES):
        if key:
            return True
        types = {column_name(field.name): field.type for field in open_parquet(Location.of(path)).schema_arrow}
        vectors = [name for name, kind in types.items() if _is_vector(kind)]
        has_raw_images = any(
            holds_bytes(kind) or is_image_column(name) for name, kind in types.items() if name not in vectors
        )
        return (
            bool(set(vectors) & set(MODALITIES))
            or (bool(vectors) and not has_raw_images)
            or not (has_raw_images or any(map(is_known_name, types)))
        )
    return not (path.is_dir() or name.endswith((*TYPED_SUFFIXES, *SHARD_SUFFIXES, ".token")))


def _is_vector(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and pa.types.is_primitive(kind.value_type))


def _of_dataset(dataset: Dataset, model: RetrievalModel, modality: Modality | None, splits: Sequence[str]) -> Gallery:
    model.check_fits(dataset)
    names = list(dict.fromkeys(splits or dataset.manifest.splits))
    extras = dataset.extra_columns()
    stored = pa.concat_tables(
        table for name in names for table in dataset.tables(name, ["id", "label", "split", *extras])
    )
    own = [name for name in extras if name not in STRING_COLUMNS]
    items = with_own_columns(stored.drop_columns(own), {name: stored[name] for name in own})

    features: dict[Modality, Callable[[], Iterator[Part]]] = {}
    item_rows: dict[Modality, np.ndarray] = {}
    for wanted_modality in [modality] if modality else MODALITIES:
        has_it = {name: dataset.vector_counts(name, wanted_modality) > 0 for name in names}
        rows = [Rows(name, wanted_modality, tuple(np.flatnonzero(has).tolist())) for name, has in has_it.items()]
        if (has_vector := np.concatenate(list(has_it.values()))).any():
            features[wanted_modality] = partial(_stored_parts, dataset, rows)
            item_rows |= {} if has_vector.all() else {wanted_modality: np.flatnonzero(has_vector)}
    if not features:
        raise UserError(f"These splits of {dataset.location} hold no {modality or 'vector'}s.")
    not_indexed = {other: partial(_sample, dataset, other) for other in MODALITIES if other not in features}
    return Gallery(items, features, item_rows, not_indexed=not_indexed)


def _sample(dataset: Dataset, modality: Modality) -> np.ndarray:
    """Single vectors, as queries are, of items from all over the largest split."""
    split = max(dataset.manifest.splits, key=lambda name: dataset.split(name).rows)
    vectors = np.concatenate(list(dataset.vectors(split, modality, sampled(dataset.split(split).rows))))
    return vectors[sampled(len(vectors))]


def _stored_parts(dataset: Dataset, rows: Sequence[Rows]) -> Iterator[Part]:
    return (Part.of_features(part) for of_split in rows for part in read_rows(dataset, of_split))
