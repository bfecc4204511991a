"""Images, decoded to what a person sees in a viewer."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from csan_dist.encoders.jpeg import without_pixels
from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Address

pillow_heif.register_heif_opener(thumbnails=False)

# Pillow knows more formats, and hands some of them (EPS) to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM")
_BYTES = (bytes, bytearray, memoryview)

Picture = Address | bytes | Image.Image
"""An image in any form: a local file in one of `FORMATS`, such a file's bytes, or a PIL image."""


def read_image(picture: Picture, name: str | None = None, *, least_side: int | None = None) -> Image.Image:
    """Decodes an image.

    Args:
        picture: The image.
        name: What messages call it. By default that is its path.
        least_side: If given, a JPEG is decoded at a half, a quarter or an eighth of its size, as far as both its
            sides keep this many pixels. That is several times as fast.

    Returns:
        The image, upright and in 8-bit RGB, with transparent parts on white.
    """
    with _opened(picture, name) as image:
        if least_side and image is not picture:
            image.draft(None, (least_side, least_side))
        return _as_seen(image)


def check_image(picture: Picture, name: str | None = None) -> None:
    """Refuses an image that `read_image` could not read.

    A sound JPEG is recognised without decoding its pixels. Any other image is decoded, as only that finds damage.

    Args:
        picture: The image.
        name: What messages call it. By default that is its path.
    """
    with _opened(picture, name) as image:
        if not isinstance(picture, Image.Image) and image.format in ("JPEG", "MPO"):
            content = bytes(picture) if isinstance(picture, _BYTES) else Path(picture).expanduser().read_bytes()
            if hollow := without_pixels(content):
                with suppress(UserError):
                    read_image(hollow, least_side=1)
                    return
    read_image(picture, name, least_side=1)


@contextmanager
def _opened(picture: Picture, name: str | None) -> Iterator[Image.Image]:
    source: Image.Image | io.BytesIO | Path
    if isinstance(picture, Image.Image):
        source, name = picture, name or "that was given"
    elif isinstance(picture, _BYTES):
        source, name = io.BytesIO(picture), name or "that was given as bytes"
    else:
        source = Path(picture).expanduser()
        name = name or str(source)
        if not os.path.isfile(source):  # noqa: PTH113 (`Path.is_file` raises for a name that is too long)
            raise UserError(f"The image {name} is missing.")
    try:
        with nullcontext(source) if isinstance(source, Image.Image) else Image.open(source, formats=FORMATS) as image:
            if not (image.width and image.height):
                raise ValueError("it has no pixels")
            yield image
    except UnidentifiedImageError:
        raise UserError(f"The image {name} is damaged, or is none of {', '.join(FORMATS)}.") from None
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        RuntimeError,
        struct.error,
        Image.DecompressionBombError,
    ) as error:
        raise UserError(f"The image {name} cannot be read: {first_line(error).rstrip('.')}.") from None


def _as_seen(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit photograph white.
        grey = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 65535 if image.mode.startswith("I;16") else grey.max() or 1
        image = Image.fromarray(np.rint(grey.clip(min=0) * (255 / white)).astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _through_profile(image, profile)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _through_profile(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    except ImageCms.PyCMSError:
        return image  # Viewers ignore a broken profile too.
