"""Looks at image files without decoding more of them than is needed."""

import io

from PIL import Image

from csan_dist.encoders.images import FORMATS, check_image, read_image
from csan_dist.reports.thumbnails import small_jpeg


def pixels_in(upload: bytes) -> int:
    """The number of pixels that an uploaded image's header states. What is no image is refused."""
    with _header(upload, "that was uploaded") as image:
        return image.width * image.height


def thumbnail_of(content: bytes, pixels: int) -> bytes:
    """A JPEG of an image file, with at most `pixels` on its longer side."""
    with _header(content, "of the item") as image:
        # A JPEG can be decoded at a half, a quarter or an eighth of its size, which is as much quicker.
        scale = pixels / max(image.size)
        image.draft(None, (max(1, round(image.width * scale)), max(1, round(image.height * scale))))
        return small_jpeg(read_image(image), pixels)


def _header(content: bytes, name: str) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=FORMATS)
    except Exception:
        check_image(content, name)  # It fails in the same way, and words the cause for a user.
        raise
