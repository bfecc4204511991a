"""Search results as one HTML page, with thumbnails where the images are at hand."""

from itertools import groupby

from csan_dist.api.arguments import checked
from csan_dist.reports.page import Card, Section, render
from csan_dist.reports.thumbnails import thumbnail
from csan_dist.runtime.shared_files import require_persistent
from csan_dist.searching.index import Hit, Results
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address

MAX_CARDS = 2000  # Each card embeds a thumbnail, so a page of more would be slow to open.


@checked
def contact_sheet(results: Results, out: Address, *, title: str = "Search results") -> None:
    """Writes search results as one HTML page.

    Args:
        results: What a search returned.
        out: The path or URI of a new file.
        title: The page's title.
    """
    target = require_persistent(out)
    target.refuse_unless_new_file()
    if len(results.results) > MAX_CARDS:
        raise UserError(f"A contact sheet shows at most {MAX_CARDS:,} results, not {len(results.results):,}.")
    heading = "Query {}" if results.results[-1].query else f"The best {results.modality}s"
    sections = [
        Section(heading.format(query), cards=[_card(rank, hit) for rank, hit in enumerate(hits, start=1)])
        for query, hits in groupby(results.results, key=lambda hit: hit.query)
    ]
    target.write(render(title, sections))


def _card(rank: int, hit: Hit) -> Card:
    about = "  ·  ".join(filter(None, [hit.label_text, f"{hit.score:.3f}"]))
    return Card(thumbnail(hit.path), f"{rank}. {hit.id}", f"{about}\n{hit.caption or ''}")
