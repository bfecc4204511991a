"""How much the service takes on. Whatever is past a limit is refused at once, before any work is spent on it."""

from pydantic import BaseModel


class Limits(BaseModel, frozen=True, use_attribute_docstrings=True):
    """The most that one request may hold or ask for, and the most requests that may wait."""

    results: int = 1000
    """Results in one answer, over all its queries."""
    queries: int = 16
    """Texts or ids in one request."""
    text_characters: int = 2000
    """Characters in a text. Encoders read 512 tokens at most, which is about as many."""
    conditions: int = 100
    """`where` parameters in one request."""
    upload_bytes: int = 20_000_000
    """Bytes in an uploaded image. A phone's photo takes under half of this."""
    upload_pixels: int = 64_000_000
    """Pixels in an uploaded image, since a small file can hold a huge one. A phone's camera makes 50 million."""
    upload_seconds: float = 30
    """Seconds for an upload to arrive, so that a stalled one gives up its place."""
    uploads: int = 16
    """Uploads that are arriving or waiting, each of which is held in memory."""
    waiting_queries: int = 256
    """Queries that wait for their batch. Two cores need some seconds for this many."""
    waiting_thumbnails: int = 512
    """Thumbnails that are being made or wait for it. A page asks for 30."""
