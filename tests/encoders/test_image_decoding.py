"""However a picture is stored, the encoder gets what a person sees."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from csan_dist import UserError
from csan_dist.encoders.images import check_image, read_image
from csan_dist.encoders.jpeg import without_pixels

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


def jpeg_of(pixels, **options):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", **options)
    return content.getvalue()


def is_read_by(read, content):
    try:
        read(content)
    except UserError:
        return False
    return True


NOISE = np.random.default_rng(0).integers(0, 256, (32, 48, 3), dtype=np.uint8)
JPEGS = [jpeg_of(NOISE, **options) for options in ({}, {"progressive": True}, {"restart_marker_blocks": 1})]


@settings(max_examples=600)
@given(
    content=st.sampled_from(JPEGS), where=st.floats(0, 1), lost=st.sampled_from([0, 1, 2, 50, 10**6]), data=st.data()
)
def test_the_check_passes_just_the_jpegs_that_decode(content, where, lost, data):
    start = int(where * len(content))
    inserted = data.draw(st.sampled_from([b"", b"\0", b"\xff"]) | st.binary(max_size=2).map(b"\xff".__add__))
    damaged = content[:start] + inserted + content[start + lost :]
    assert is_read_by(check_image, damaged) == is_read_by(read_image, damaged)


@pytest.mark.parametrize("content", JPEGS)
def test_a_sound_jpeg_is_checked_without_its_pixels(content):
    hollow = without_pixels(content + b"a motion photo's video")
    assert len(hollow) < len(content) - 500
    assert read_image(hollow).size == (48, 32)


def test_a_large_jpeg_is_decoded_only_as_large_as_is_needed():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo = jpeg_of(np.rot90(COLOURS.repeat(8, axis=0).repeat(8, axis=1)), exif=exif, quality=95, subsampling=0)
    assert read_image(photo, least_side=33).size == (96, 64)
    assert abs(np.asarray(read_image(photo, least_side=32)).astype(int) - COLOURS).mean() < 2
