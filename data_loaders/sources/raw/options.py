"""What the user may say about a raw source."""

from dataclasses import dataclass

from data_loaders.common.storage import Address
from data_loaders.sources.quoting import Quoting

NO_COLUMN = "none"
"""As the value of a column's option, this says that the source has no such column."""


@dataclass(frozen=True)
class RawOptions:
    """Each `_column` is a column's name, or a template such as `images/{id}.jpg`. By default the header decides."""

    image_column: str | None = None
    """The images, or their paths."""
    text_column: str | None = None
    """The captions."""
    label_column: str | None = None
    """The classes."""
    id_column: str | None = None
    """The items' unique names."""
    images: Address | None = None
    """The folder where a table's image paths start, if that is not the table's own."""
    texts: Address | None = None
    """The tree of text files that parallels a folder of images, if it lies outside that folder."""
    quoting: Quoting = "auto"
    """How to read the quotation marks of delimited text."""
    is_gallery: bool = False
    """Whether the source is to be searched, and not trained on. It may then lack images or texts, and its folders
    are neither classes nor splits."""

    def column(self, role: str) -> str | None:
        """Look up a column's option.

        Args:
            role: "image", "text", "label", "id" or "split".

        Returns:
            What the user gave for it, if anything.
        """
        return getattr(self, f"{role}_column", None)
