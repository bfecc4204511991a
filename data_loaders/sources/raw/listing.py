"""What every container is read into."""

from dataclasses import dataclass, field
from typing import NamedTuple

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.sources.raw.images import RawImage
from data_loaders.sources.table_cells import Table


class NoHeaderError(UserError):
    """A text file has no header that names images or texts. It may be a matrix of features."""


class Problem(NamedTuple):
    """Why something cannot be used."""

    item: str
    """The file or the row."""
    cause: str
    """A sentence that says what is wrong with it."""

    def __str__(self) -> str:
        return printable(self.cause if self.item in self.cause else f"{self.item}: {self.cause}")


def printable(text: str) -> str:
    """Make a text safe to print and to store.

    Args:
        text: It may hold a file's name that is not UTF-8.

    Returns:
        The text, with such bytes escaped.
    """
    return text.encode(errors="backslashreplace").decode()


ImageCell = RawImage | Problem | str
"""An image, the reason why there is none, or a path that has yet to be looked up."""


@dataclass(frozen=True)
class Listing:
    """The rows of one container, before it is known what their columns mean."""

    table: Table
    """Its cells, apart from any images."""
    root: Location
    """The folder where its paths start."""
    images: dict[str, list[ImageCell]] = field(default_factory=dict)
    """The columns that hold images themselves, by name."""
    problems: list[Problem] = field(default_factory=list)
    """What it holds that gave no row."""
    unused: list[str] = field(default_factory=list)
    """Its files that are neither an image nor read with one."""
    split: str = ""
    """The split of all its rows, if its name gives one."""
    is_folder: bool = False
    """Whether its rows are files, so that a row is located by its image."""
