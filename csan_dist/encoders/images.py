"""Image files, decoded to what a person sees in a viewer."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address

# Pillow knows more formats, and hands some of them (EPS) to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")


def read_image(path: Address) -> Image.Image:
    """Decodes an image file.

    Args:
        path: A local file in one of `FORMATS`.

    Returns:
        The image, upright and in 8-bit RGB, with transparent parts on white.
    """
    with _opened(Path(path).expanduser()) as image:
        return _as_seen(image)


def check_image(path: Path) -> None:
    """Refuses a file that `read_image` could not read. It is decoded whole, since only that finds a cut-off one.

    Args:
        path: A local file.
    """
    with _opened(path) as image:
        image.draft(None, (1, 1))  # JPEG then decodes at an eighth of the size, which is quicker.
        _as_seen(image)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    if not path.is_file():
        raise UserError(f"The image {path} is missing.")
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        raise UserError(f"The image {path} is damaged, or is none of {', '.join(FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        raise UserError(f"The image {path} cannot be read: {str(error).rstrip('.')}.") from None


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
