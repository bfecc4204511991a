"""Search results as one HTML page, with thumbnails where the images are at hand."""

from csan_dist.api.arguments import checked
from csan_dist.reports.page import render
from csan_dist.reports.search_results import result_sections
from csan_dist.runtime.shared_files import require_persistent
from csan_dist.searching.index import Results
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
    target.write(render(title, result_sections(results, results.results)))
