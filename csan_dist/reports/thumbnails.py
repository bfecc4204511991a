"""Small copies of images, for a page to hold or to load."""

from __future__ import annotations

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING

from data_loaders.common.errors import UserError, needs_extra
from data_loaders.sources.raw.reader import local_image

if TYPE_CHECKING:
    from PIL.Image import Image

_CARD_PIXELS = 320
"""Enough for a card in a page's grid, which is 210 to 280 pixels wide."""
_JPEG_QUALITY = 85
"""Above this, files grow much and look the same."""


def thumbnail(path: str | None, pixels: int = _CARD_PIXELS) -> str | None:
    """Makes a small copy of an image, for a page to hold.

    Args:
        path: The image's file or its place in a container, if it has one.
        pixels: The most pixels on the copy's longer side.

    Returns:
        A data URI, or None if the file is missing or cannot be read.
    """
    if not (path and (Path(path).is_file() or Path(path.rpartition("#")[0]).is_file())):
        return None
    with needs_extra("extract"):
        from csan_dist.encoders.images import read_image
    try:
        image = read_image(local_image(path))
    except UserError:
        return None
    return f"data:image/jpeg;base64,{base64.b64encode(small_jpeg(image, pixels)).decode()}"


def small_jpeg(image: Image, pixels: int) -> bytes:
    """Scales an image down in place, and encodes it with none of its metadata, such as where it was taken.

    Args:
        image: What `read_image` returned.
        pixels: The most pixels on the copy's longer side.
    """
    image.thumbnail((pixels, pixels))
    image.info.clear()
    out = io.BytesIO()
    image.save(out, "JPEG", quality=_JPEG_QUALITY)
    return out.getvalue()
