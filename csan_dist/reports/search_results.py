"""Search results as cards with thumbnails, for a page of their own or for a notebook."""

import math
from collections.abc import Sequence
from itertools import groupby

from csan_dist.reports.inline import inline
from csan_dist.reports.page import Card, Section
from csan_dist.reports.thumbnails import thumbnail
from csan_dist.searching.results import Hit, Results

# A notebook stores each thumbnail in its file, and decodes each photo whenever the cell runs.
INLINE_CARDS = 60
_CARDS_A_ROW = 4
_ROW_PIXELS_WITH_PICTURES = 330
_ROW_PIXELS = 130


def result_sections(results: Results, hits: Sequence[Hit]) -> list[Section]:
    """Lays out hits as a section of cards for each query.

    Args:
        results: What a search returned.
        hits: Those of its hits to show, from the first on.

    Returns:
        The sections.
    """
    heading = "Query {}" if any(hit.query for hit in results.results[-1:]) else f"The best {results.modality}s"
    return [
        Section(heading.format(query), cards=[_card(rank, hit) for rank, hit in enumerate(own, start=1)])
        for query, own in groupby(hits, key=lambda hit: hit.query)
    ]


def results_inline(results: Results) -> str:
    """Lays out the first results for a notebook.

    Args:
        results: What a search returned.

    Returns:
        An HTML fragment.
    """
    count = len(results.results)
    sections = result_sections(results, results.results[:INLINE_CARDS])
    has_pictures = any(card.picture for section in sections for card in section.cards)
    rows = sum(math.ceil(len(section.cards) / _CARDS_A_ROW) for section in sections)
    title = "Search results" if count <= INLINE_CARDS else f"The first {INLINE_CARDS} of {count:,} results"
    return inline(title, sections, rows * (_ROW_PIXELS_WITH_PICTURES if has_pictures else _ROW_PIXELS))


def _card(rank: int, hit: Hit) -> Card:
    about = "  ·  ".join(filter(None, [hit.label_text, f"{hit.score:.3f}"]))
    return Card(thumbnail(hit.path), f"{rank}. {hit.id}", f"{about}\n{hit.caption or ''}")
