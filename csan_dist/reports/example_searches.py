"""The example searches of a run's report. They come from stored features, so no encoder is loaded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from csan_dist.evaluation.evaluator import Vectors
from csan_dist.evaluation.goals import MEASURES, Goal
from csan_dist.evaluation.protocols import Protocol
from csan_dist.models.card import UNTRAINED
from csan_dist.models.saved import RetrievalModel
from csan_dist.models.scoring import baseline_of, vectors_of
from csan_dist.reports.example_choice import RESULTS_SHOWN, caption_protocols, choose_examples, ranked_gallery
from csan_dist.reports.page import Card, Ranking, Search, Section
from csan_dist.reports.thumbnails import thumbnail
from data_loaders.datasets.columns import STRING_COLUMNS
from data_loaders.datasets.reader import Dataset

_SEARCHES_A_SECTION = 4
"""About a screenful. A goal with two measures shares them out."""
_PICTURE_PIXELS = 220
"""Twice the width of a result on the page, so that it is sharp on a dense screen."""
_QUERY_CHARACTERS, _CARD_CHARACTERS = 240, 70
"""A caption may be a whole article. These make two lines of a query, and a few of a result."""
_SOUGHT = {"map": "for a class", "mean_recall": "for the text's own image"}

Item = Mapping[str, Any]
"""An item's id and label, and its caption and path if the dataset has them."""


def example_sections(model: RetrievalModel, dataset: Dataset, split: str, goal: Goal) -> Iterator[Section]:
    """Shows the searches that training helped and harmed most, or without a baseline the best and the worst.

    Args:
        model: The run's model.
        dataset: What it was trained on.
        split: The split whose captions query.
        goal: The run's, which says whether a class or the caption's own image is to be found.

    Yields:
        A section for each end, or none if the split has no caption with something to find.
    """
    possible = caption_protocols(dataset, split)
    protocols = {measure: possible[measure] for measure in MEASURES[goal] if measure in possible} or possible
    if not protocols:
        return
    ours = vectors_of(model, dataset)
    baseline = None if model.card.method == UNTRAINED else baseline_of(model, dataset)
    plain = vectors_of(baseline, dataset) if baseline else None
    models = {"Trained": ours, "Untrained": plain} if plain else {"The model": ours}
    count = _SEARCHES_A_SECTION // len(protocols)
    chosen = {measure: choose_examples(protocol, ours, plain, count) for measure, protocol in protocols.items()}

    best, worst, tallies = [], [], []
    for measure, examples in chosen.items():
        protocol = protocols[measure]
        best += [_search(dataset, protocol, measure, query, models) for query in examples.best]
        worst += [_search(dataset, protocol, measure, query, models) for query in examples.worst]
        searches = f"{examples.searches:,} searches {_SOUGHT[measure]} among {_gallery_text(dataset, protocol)}"
        if plain:
            tallies.append(f"Of {searches}, training improved {examples.improved:,} and harmed {examples.harmed:,}.")
        else:
            tallies.append(f"There were {searches}.")
    note = " ".join(
        [f"Each query is a text of the {split} split. These are the extremes, not typical searches.", *tallies]
    )
    if plain:
        yield Section("Most improved searches", note, searches=best)
        yield Section("Most harmed searches", "" if worst else "Training harmed none of them.", searches=worst)
    else:
        yield Section("Best searches", note, searches=best)
        yield Section("Worst searches", "" if worst else "All the others were perfect.", searches=worst)


def _gallery_text(dataset: Dataset, protocol: Protocol) -> str:
    rows = protocol.gallery.rows
    total = dataset.split(rows.split).rows
    images = f"{len(rows.items):,} {rows.split} images"
    return images if len(rows.items) == total else f"{images} (the split has {total:,} items)"


def _search(dataset: Dataset, protocol: Protocol, measure: str, query: int, models: Mapping[str, Vectors]) -> Search:
    owners = protocol.queries.owners
    (item,) = _items(dataset, protocol.queries.rows.split, owners[[query]])
    captions = np.flatnonzero(owners == owners[query]).tolist()
    sought = f"images labelled {_classes_text(item)}" if measure == "map" else f"its own image, {item['id']}"
    rankings = []
    for name, vectors in models.items():
        ranked, is_right = ranked_gallery(protocol, vectors, query)
        shown, marks = _items(dataset, protocol.gallery.rows.split, ranked[:RESULTS_SHOWN]), is_right[:RESULTS_SHOWN]
        if measure == "map":
            result = f"{marks.sum()} of the top {len(marks)} right"
        else:
            result = f"found at rank {is_right.argmax() + 1:,}"
        with ThreadPoolExecutor() as threads:  # Large photographs are slow to decode.
            rankings.append(Ranking(f"{name}: {result}", list(threads.map(_card, shown, marks.tolist()))))
    return Search(_query_text(item, captions.index(query), len(captions)), f"Should find {sought}.", rankings)


def _items(dataset: Dataset, split: str, positions: np.ndarray) -> list[Item]:
    """The items at these positions, in the order given."""
    columns = ["id", "label", *(name for name in dataset.extra_columns() if name in STRING_COLUMNS)]
    ascending, places = np.unique(positions, return_inverse=True)
    items = [item for table in dataset.tables(split, columns, ascending) for item in table.to_pylist()]
    return [items[place] for place in places]


def _query_text(item: Item, number: int, vector_count: int) -> str:
    """The words behind one of an item's text vectors. A single vector may stand for several captions."""
    lines = (item.get("caption") or "").split("\n")
    words = _shortened(lines[number] if len(lines) == vector_count else " ".join(lines), _QUERY_CHARACTERS)
    if words:
        return f"“{words}”"
    return f"Text {number + 1} of {item['id']}" if vector_count > 1 else f"The text of {item['id']}"


def _card(item: Item, is_right: bool) -> Card:
    picture, classes = thumbnail(item.get("path"), _PICTURE_PIXELS), _classes_text(item)
    caption = "" if picture else (item.get("caption") or "").partition("\n")[0]
    lines = [_shortened(line, _CARD_CHARACTERS) for line in (classes, item["id"], caption) if line]
    return Card(picture, "".join(lines[:1]), "\n".join(lines[1:]), is_right)


def _classes_text(item: Item) -> str:
    return ", ".join(item["label"]) if isinstance(item["label"], list) else item["label"] or ""


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[: characters - 1].rstrip() + "…"
