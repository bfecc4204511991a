"""Search results as one HTML page, with thumbnails where the images are at hand."""

import base64
import io
from itertools import groupby

from csan_dist.reports.page import Card, Section, render
from csan_dist.searching.index import Hit, Results
from data_loaders.errors import UserError, needs_extra
from data_loaders.storage import Address, Location

MOST_CARDS = 2000
_THUMBNAIL = (320, 320)


def contact_sheet(results: Results, out: Address, *, title: str = "Search results") -> None:
    """Write the page to a new file."""
    target = Location.of(out)
    target.refuse_if_occupied()
    if len(results.results) > MOST_CARDS:
        raise UserError(f"A contact sheet shows at most {MOST_CARDS:,} results, not {len(results.results):,}.")
    heading = "Query {}" if results.results[-1].query else f"The best {results.modality}s"
    sections = [
        Section(heading.format(query), cards=[_card(rank, hit) for rank, hit in enumerate(hits, start=1)])
        for query, hits in groupby(results.results, key=lambda hit: hit.query)
    ]
    target.write(render(title, sections))


def _card(rank: int, hit: Hit) -> Card:
    about = "  ·  ".join(filter(None, [hit.label_text, f"{hit.score:.3f}"]))
    return Card(_thumbnail(hit.path) if hit.path else None, f"{rank}. {hit.id}", f"{about}\n{hit.caption or ''}")


def _thumbnail(path: str) -> str | None:
    with needs_extra("extract"):
        from csan_dist.encoders.images import read_image
    try:
        image = read_image(path)
    except UserError:
        return None  # The index may have been built on another machine.
    image.thumbnail(_THUMBNAIL)
    out = io.BytesIO()
    image.save(out, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(out.getvalue()).decode()}"
