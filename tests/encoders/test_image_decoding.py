"""However a picture is stored, the encoder gets what a person sees."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from csan_dist.encoders.images import check_image, read_image

GREYS = np.kron([[0, 60, 120], [180, 220, 255]], np.ones((16, 16))).astype(np.uint8)
COLOURS = np.stack([GREYS, GREYS[::-1], 255 - GREYS], axis=2)


def assert_seen(path, expected, tolerance=0):
    check_image(path)
    seen = np.asarray(read_image(path)).astype(int)
    assert seen.shape == (32, 48, 3)
    assert abs(seen - np.atleast_3d(expected)).mean() <= tolerance


@pytest.mark.parametrize(
    ("name", "pixels"),
    [("8.png", GREYS), ("16.png", GREYS.astype(np.uint16) * 257), ("float.tiff", GREYS.astype(np.float32) / 255)],
)
def test_greyscale(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    assert_seen(tmp_path / name, GREYS)


def test_cmyk(tmp_path):
    inks = np.dstack([255 - COLOURS, np.zeros_like(GREYS)])
    Image.frombytes("CMYK", (48, 32), inks.tobytes()).save(tmp_path / "print.jpg", quality=95)
    assert_seen(tmp_path / "print.jpg", COLOURS, tolerance=2)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_parts_are_white(tmp_path, mode):
    if mode == "P":
        Image.fromarray(GREYS).convert("P").save(tmp_path / "logo.png", transparency=0)
    else:
        alpha = np.where(GREYS == 0, 0, 255).astype(np.uint8)
        Image.fromarray(np.dstack([GREYS, alpha])).convert(mode).save(tmp_path / "logo.png")
    assert_seen(tmp_path / "logo.png", np.where(GREYS == 0, 255, GREYS))


def test_a_photograph_taken_sideways_is_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # A viewer turns it a quarter clockwise.
    Image.fromarray(np.rot90(COLOURS)).save(tmp_path / "phone.jpg", exif=exif, quality=95, subsampling=0)
    assert_seen(tmp_path / "phone.jpg", COLOURS, tolerance=2)
