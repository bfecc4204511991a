"""A page inside a notebook's cell."""

from collections.abc import Sequence

from csan_dist.reports.page import Section, render

_HEADINGS_PIXELS = 180
# A taller page scrolls within its frame, so that the notebook's next cell stays in sight.
_MAX_PIXELS = 800


def inline(title: str, sections: Sequence[Section], pixels: int) -> str:
    """Puts a page in a frame, which keeps its styles away from the notebook and lets it run nothing.

    Args:
        title: The page's title.
        sections: Its sections, from the top.
        pixels: The height of their content, about.

    Returns:
        An HTML fragment.
    """
    # Only these two characters have a meaning within a quoted attribute.
    page = render(title, sections).decode().replace("&", "&amp;").replace('"', "&quot;")
    style = f"width: 100%; height: {min(_HEADINGS_PIXELS + pixels, _MAX_PIXELS)}px; border: 0; background: white"
    return f'<iframe sandbox style="{style}" srcdoc="{page}"></iframe>'
