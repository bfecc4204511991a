"""Looks at image files without decoding more of them than is needed."""

import io

from PIL import Image

from csan_dist.encoders.images import FORMATS, read_image
from csan_dist.reports.thumbnails import small_jpeg


def pixels_in(upload: bytes) -> int:
    """The number of pixels that an uploaded image's header states. What is no image is refused."""
    try:
        with Image.open(io.BytesIO(upload), formats=FORMATS) as image:
            return image.width * image.height
    except Exception:
        read_image(upload, "that was uploaded")  # It fails in the same way, and words the cause for a user.
        raise


def thumbnail_of(content: bytes, pixels: int) -> bytes:
    """A JPEG of an image file, with at most `pixels` on its longer side."""
    return small_jpeg(read_image(content, "of the item", least_side=pixels), pixels)
