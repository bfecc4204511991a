"""One self-contained HTML page, of sections. Whatever goes in is escaped, and the page may load and run nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2


@dataclass(frozen=True)
class Card:
    picture: str | None
    heading: str
    text: str


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    picture: str | None = None
    """A data URI."""
    table: Sequence[Sequence[object]] = ()
    """The header, then the rows."""
    cards: Sequence[Card] = ()


def render(title: str, sections: Sequence[Section]) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "."), autoescape=True, trim_blocks=True
    )
    return templates.get_template("page.html").render(title=title, sections=sections).encode()
