"""Queries like the real ones, on which an approximate index measures its recall.

An index's own items will not do. An image lies amid other images, and finds its neighbours in the nearest few lists. A
text lies apart from all images, so its neighbours are spread over many.
"""

import itertools

import numpy as np

from csan_dist.searching.gallery_items import Gallery, Indexer
from csan_dist.searching.item_table import ItemTable
from data_loaders.datasets.items import Modality

SAMPLE_SIZE = 500
"""Enough to measure recall to within half a percent."""
_LEAST_KNOWN = 100  # Fewer real queries than this say too little about the rest.

_SUBJECTS = """person woman man child baby crowd dog cat horse bird fish cow insect flower tree forest mountain beach
river sky sunset snow field desert street building house bridge church kitchen bedroom office shop car bus train bicycle
boat airplane chair table lamp sofa bottle cup cake pizza fruit salad dress shirt jacket shoes bag watch phone laptop
camera guitar book toy ball painting logo map diagram sign pattern tool machine"""
_MODIFIERS = "red blue green yellow white black small large old modern wooden striped bright dark two many"
_FORMS = ("{subject}", "{modifier} {subject}", "a photo of a {modifier} {subject}", "a {subject} next to a {other}")


def sampled(count: int) -> np.ndarray:
    """Up to `SAMPLE_SIZE` of the positions below `count`, ascending, and the same each time."""
    return np.sort(np.random.default_rng(0).permutation(count)[:SAMPLE_SIZE])


def stand_ins(indexer: Indexer, gallery: Gallery, modality: Modality) -> np.ndarray | None:
    """Makes queries that are not among the gallery's indexed vectors.

    Args:
        indexer: The model.
        gallery: The items.
        modality: That of the queries.

    Returns:
        Vectors of shape (kinds of query, `SAMPLE_SIZE`, width), or None if the indexed items are all there is to go by.
    """
    model, kinds = indexer.model, []
    if modality == "text" and "text" in model.card.encoders:
        cells = ItemTable(gallery.items).values("caption")
        captions = list(dict.fromkeys(line for cell in cells if cell for line in cell.split("\n")))
        for texts in filter(None, (captions, _phrases())):
            features = indexer.encoder("text", SAMPLE_SIZE).encode(
                [texts[position] for position in sampled(len(texts))]
            )
            kinds.append(features[features.any(axis=1)])
    elif modality in gallery.not_indexed:
        kinds.append(gallery.not_indexed[modality]())
    if sum(map(len, kinds)) + len(gallery.rows_with(modality)) < _LEAST_KNOWN:
        # Random features lie near nothing, and so need more probes than real queries do. That is slow, but safe.
        dim = model.card.dims[modality]
        kinds.append(np.random.default_rng(0).normal(scale=dim**-0.5, size=(SAMPLE_SIZE, dim)))
    vectors = [model.embed(features, modality) for features in kinds if len(features)]
    return np.stack([np.resize(kind, (SAMPLE_SIZE, kind.shape[1])) for kind in vectors]) if vectors else None


def _phrases() -> list[str]:
    """What people type into a search box: a word, or a few."""
    subjects, modifiers, rng = _SUBJECTS.split(), _MODIFIERS.split(), np.random.default_rng(0)
    forms = itertools.islice(itertools.cycle(_FORMS), SAMPLE_SIZE)
    return [
        form.format(subject=rng.choice(subjects), other=rng.choice(subjects), modifier=rng.choice(modifiers))
        for form in forms
    ]
