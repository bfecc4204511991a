"""A feature file as the gallery of an index."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from csan_dist.models.saved import RetrievalModel
from csan_dist.searching.gallery_items import Gallery, Part, label_column, with_own_columns
from csan_dist.searching.sample_queries import sampled
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address
from data_loaders.datasets.columns import STRING_COLUMNS
from data_loaders.datasets.items import MODALITIES, Items, Matrix, Modality, Where, stored_features
from data_loaders.datasets.pooling import pool_vectors
from data_loaders.sources.arrays import Array
from data_loaders.sources.assembly import assemble
from data_loaders.sources.catalog import Catalog
from data_loaders.sources.label_values import as_text, read_labels
from data_loaders.sources.matching import Match, find_layout
from data_loaders.sources.tables import split_key

_ITEMS_AT_ONCE = 4096
"""Bounds the memory of a feature file's rows on their way to vectors."""


def feature_gallery(source: Address, model: RetrievalModel, modality: Modality | None) -> Gallery:
    """Reads a file with both modalities as `csan import` does, and otherwise one array of it.

    Args:
        source: A feature file as `FILE[:KEY]`.
        model: Whose widths tell an array's modality, where nothing else does.
        modality: The only one to take, if not all that there are.
    """
    path, key = split_key(source)
    catalog = Catalog([path])
    named = {array.key.lower(): array for array in catalog.arrays}
    if key:
        return _of_array(catalog.pick(source), named, model, modality)
    try:
        return _of_items(assemble(_layout(catalog)), modality)
    except UserError:
        # Which text belongs to which image matters only if the file has both, and the texts or both are wanted.
        has_both = all(name in named for name in MODALITIES)
        if has_both and (modality is None or (modality == "text" and "text_row" in named)):
            raise
    wanted = next((name for name in MODALITIES if name in named and modality in (None, name)), None)
    return _of_array(named[wanted] if wanted else catalog.pick(source), named, model, wanted or modality)


def _layout(catalog: Catalog) -> Match:
    """`import` asks which column holds the labels if one might. A gallery needs none, and keeps such a column."""
    try:
        return find_layout(catalog, {})
    except UserError:
        return find_layout(catalog, {"labels": []})


def _of_items(items: Items, modality: Modality | None) -> Gallery:
    columns = {"id": items.ids} | ({"label": label_column(items.labels)} if items.labels.classes else {})
    counts = {wanted: items.vector_counts(wanted) for wanted in ([modality] if modality else MODALITIES)}
    return Gallery(
        _table(columns, {name: pa.array(values) for name, values in items.extras.items()}),
        {m: partial(_parts, getattr(items, m), items.where(m), each[each > 0]) for m, each in counts.items()},
        {m: np.flatnonzero(each) for m, each in counts.items() if not each.all()},
        not_indexed={m: partial(_sample, getattr(items, m), items.where(m)) for m in MODALITIES if m not in counts},
    )


def _sample(matrix: Matrix, where: Where) -> np.ndarray:
    rows, parts = sampled(matrix.shape[0]), []
    for start in np.unique(rows // _ITEMS_AT_ONCE * _ITEMS_AT_ONCE).tolist():
        some = rows[(rows >= start) & (rows < start + _ITEMS_AT_ONCE)]
        parts.append(matrix[start : some[-1] + 1][some - start])
    return stored_features(np.concatenate(parts), lambda row: where(int(rows[row])))


def _of_array(array: Array, beside: Mapping[str, Array], model: RetrievalModel, modality: Modality | None) -> Gallery:
    """A row an item, with any ids, labels and columns from the arrays beside it."""
    features = array.features()
    rows = features.shape[0]
    if "text_row" in beside and array is beside.get("text"):
        raise UserError(f"{array.path} has a text_row, which says whose texts these are. Leave out :{array.key}.")
    columns: dict[str, Sequence[object]] = {"id": list(map(str, range(rows)))}
    if ids := beside.get("id", beside.get("ids")):
        columns["id"] = [as_text(value) for value in ids.values().tolist()]
    if labels := beside.get("label", beside.get("labels")):
        columns["label"] = label_column(read_labels([labels], [rows])[0])
    sizes = {name: len(values) for name, values in columns.items()} | {array.key or "features": rows}
    if set(sizes.values()) != {rows}:
        raise UserError(f"The arrays of {array.path} differ in their rows: {sizes}.")
    parts = partial(_parts, features, features.where, np.ones(rows, np.int64))
    taken = {"text_row", *(used.key for used in (array, features, ids, labels) if used)}
    others = [other for other in beside.values() if other.is_lone_array and other.key and other.key not in taken]
    own = {other.title: values for other in others if other.length == rows and (values := other.scalars())}
    return Gallery(_table(columns, own), {modality or model.modality_of(features.shape[1]): parts})


def _table(columns: Mapping[str, Any], own: dict[str, pa.Array]) -> pa.Table:
    shown = {name: own.pop(name) for name in STRING_COLUMNS if name in own and pa.types.is_string(own[name].type)}
    return with_own_columns(pa.table({**columns, **shown}), own)


def _parts(matrix: Matrix, where: Where, counts: np.ndarray) -> Iterator[Part]:
    """A vector for each item, whose `counts` rows are pooled."""
    first_row = 0
    for start in range(0, len(counts), _ITEMS_AT_ONCE):
        part = counts[start : start + _ITEMS_AT_ONCE]
        rows = range(first_row, first_row + int(part.sum()))
        features = stored_features(matrix[rows.start : rows.stop], partial(_where_in, where, rows))
        yield Part.of_features(pool_vectors(features, part))
        first_row = rows.stop


def _where_in(where: Where, rows: range, row: int) -> str:
    return where(rows[row])
