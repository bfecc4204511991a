"""Handles on images, which are small enough to hold a million of, and can be sent to a worker."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Location, retry_on_outage

# An uncompressed image of the most pixels that Pillow decodes takes half of this.
MAX_IMAGE_BYTES = 1 << 30


@dataclass(frozen=True, slots=True)
class FileImage:
    """An image that is a file of its own."""

    store: Location = field(compare=False)
    """Any place on the same disk or object store."""
    path: str
    """Its absolute path, or its bucket and key."""

    def __str__(self) -> str:
        return f"{self.store.scheme}://{self.path}" if self.store.scheme else self.path

    def load(self) -> str | bytes:
        """Its path if it is local, and otherwise its bytes."""
        if self.store.is_local:
            return self.path
        try:
            return retry_on_outage(self._download)
        except FileNotFoundError:
            raise UserError(f"The image {self} is missing.") from None
        except OSError as error:
            raise UserError(f"The image {self} cannot be read: {first_line(error)}") from None

    def _download(self) -> bytes:
        with self.store.filesystem.open_input_file(self.path) as file:
            if file.size() > MAX_IMAGE_BYTES:
                raise UserError(f"The image {self} is larger than the limit of {MAX_IMAGE_BYTES:,} bytes.")
            return bytes(file.read())


@dataclass(frozen=True, slots=True)
class MemoryImage:
    """An image that is held in memory."""

    content: Any = field(compare=False, repr=False)
    """A file's bytes, a PIL image, or the `UserError` that says why there is neither."""
    identity: object
    """Equal for the rows that show the same image."""
    path: str
    """The name of the file that it came from, or empty."""
    origin: str = field(compare=False)
    """What messages call it."""

    def __str__(self) -> str:
        return self.origin

    def load(self) -> Any:
        """Its content."""
        if isinstance(self.content, UserError):
            raise self.content
        return self.content


class Cursor(Protocol):
    """An open container. Reading it from front to back takes one pass."""

    def read(self, position: Any) -> bytes:
        """The bytes of the image at a position."""


@dataclass(frozen=True)
class Container:
    """A file that holds many images."""

    file: Location
    """The file."""
    cursor_type: Any
    """Makes a `Cursor` from the file."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Tells this reading of the file from an earlier one, since when the file may have been replaced."""


@dataclass(frozen=True, slots=True)
class PackedImage:
    """An image inside a container."""

    container: Container = field(compare=False)
    """The container."""
    position: Any = field(compare=False)
    """Where the container's cursor finds it."""
    member: str = field(compare=False)
    """The same in words, which follow the `#` in its address."""
    identity: object
    """Equal for the rows that show the same image."""
    path: str
    """The name of the file that it came from, or empty."""

    def __str__(self) -> str:
        return f"{self.container.file}#{self.member}"

    def load(self) -> bytes:
        """Its bytes. This is for one thread only, because all images share the one open container."""
        try:
            return _cursor(self.container).read(self.position)
        except BaseException:
            _cursor.cache_clear()
            raise


RawImage = FileImage | MemoryImage | PackedImage


def unpacked(images: Iterable[RawImage]) -> Iterator[FileImage | MemoryImage]:
    """Take images out of their containers, in order.

    Args:
        images: Any images.

    Yields:
        Each in a form that any thread may load.
    """
    for image in images:
        if not isinstance(image, PackedImage):
            yield image
            continue
        content: bytes | UserError
        try:
            content = image.load()
        except UserError as error:
            content = error  # Raised when this image is loaded, so that it does not cost those that follow.
        yield MemoryImage(content, image.identity, image.path, str(image))


@lru_cache(maxsize=1)
def _cursor(container: Container) -> Cursor:
    return container.cursor_type(container.file)
