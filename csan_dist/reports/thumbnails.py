"""Small copies of images, for a page to hold."""

import base64
import io
from pathlib import Path

from data_loaders.common.errors import UserError, needs_extra

_THUMBNAIL = (320, 320)


def thumbnail(path: str | None) -> str | None:
    """A data URI, if the image is at hand."""
    if not (path and Path(path).is_file()):
        return None
    with needs_extra("extract"):
        from csan_dist.encoders.images import read_image
    try:
        image = read_image(path)
    except UserError:
        return None
    image.thumbnail(_THUMBNAIL)
    out = io.BytesIO()
    image.save(out, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(out.getvalue()).decode()}"
