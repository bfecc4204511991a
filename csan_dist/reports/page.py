"""One self-contained HTML page, of sections. Whatever goes in is escaped, and the page may load and run nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2


@dataclass(frozen=True)
class Card:
    """One item: its picture, with some words under it."""

    picture: str | None
    """A data URI, or None where the image is not at hand."""
    heading: str
    """The first line, in bold."""
    text: str
    """Further lines."""
    is_right: bool | None = None
    """Whether to mark it as a right or a wrong result of a search. None for no mark."""


@dataclass(frozen=True)
class Ranking:
    """One model's top results for a query."""

    heading: str
    """Whose results they are, and how good."""
    cards: Sequence[Card]
    """The results, best first."""


@dataclass(frozen=True)
class Search:
    """A query, with the results of one model or of several side by side."""

    query: str
    """What was searched for."""
    note: str
    """Which results count as right."""
    rankings: Sequence[Ranking]
    """One for each model."""


@dataclass(frozen=True)
class Section:
    """A heading, and whichever of the other parts it has."""

    title: str
    """The heading."""
    note: str = ""
    """A paragraph that explains what follows."""
    picture: str | None = None
    """A data URI."""
    table: Sequence[Sequence[object]] = ()
    """The header, then the rows."""
    cards: Sequence[Card] = ()
    """Items to show in a grid."""
    searches: Sequence[Search] = ()
    """Example searches."""
    verdict: str = ""
    """A conclusion, set in large type above all else."""
    warnings: Sequence[str] = ()
    """Paragraphs that the reader must not miss."""


def render(title: str, sections: Sequence[Section]) -> bytes:
    """Lays out a page.

    Args:
        title: The page's title.
        sections: Its sections, from the top.

    Returns:
        The HTML, in UTF-8.
    """
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "."), autoescape=True, trim_blocks=True
    )
    return templates.get_template("page.html").render(title=title, sections=sections).encode()
