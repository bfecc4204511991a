"""Finds out, before any encoding, which raw images and texts an encoder cannot take whole."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from csan_dist.encoders.threads import map_ahead
from data_loaders.common.errors import UserError, needs_extra
from data_loaders.sources.raw.images import FileImage, MemoryImage, RawImage, unpacked

# This many images keep all threads busy, and bound the bytes that wait in memory.
_IMAGES_AT_ONCE = 128
# Enough requests under way to hide an object store's delay.
_FETCHED_AHEAD = 32
# A tokenizer is quick on this many texts, and their tokens take little memory.
_TEXTS_AT_ONCE = 4096


def check_images(images: Sequence[RawImage]) -> tuple[list[str], dict[int, str]]:
    """Finds the images that cannot be read.

    Args:
        images: The images.

    Returns:
        The checksums of those that can be read, and for the position of each other one a sentence that says why not.
    """
    with ThreadPoolExecutor() as pool:
        checked = map_ahead(pool, _checksum_or_error, unpacked(images), _IMAGES_AT_ONCE)
        outcomes = list(tqdm(checked, desc="Checking images", total=len(images), unit=" images", delay=2))
    causes = {row: str(outcome) for row, outcome in enumerate(outcomes) if isinstance(outcome, UserError)}
    return [outcome for outcome in outcomes if isinstance(outcome, str)], causes


def load_images(images: Sequence[RawImage]) -> Iterator[Any]:
    """Fetches images for an encoder, a few ahead of it.

    Args:
        images: The images.

    Yields:
        Each as a local path, as bytes or as a PIL image.
    """
    with ThreadPoolExecutor(_FETCHED_AHEAD) as pool:
        yield from map_ahead(pool, lambda image: image.load(), unpacked(images), _FETCHED_AHEAD)


def texts_where(test: Callable[[Sequence[str]], list[bool]], texts: Sequence[str]) -> list[int]:
    """Applies one of an encoder's tests to any number of texts.

    Args:
        test: The `unreadable` or the `too_long` of a `TextReader`.
        texts: The texts.

    Returns:
        The positions of those for which it holds.
    """
    parts = (test(texts[start : start + _TEXTS_AT_ONCE]) for start in range(0, len(texts), _TEXTS_AT_ONCE))
    return [row for row, holds in enumerate(itertools.chain.from_iterable(parts)) if holds]


def _checksum_or_error(image: FileImage | MemoryImage) -> str | UserError:
    with needs_extra("extract"):
        from csan_dist.encoders.images import check_image, read_image
    try:
        str(image).encode()
        content = image.load()
        if not isinstance(content, str | bytes):
            seen = read_image(content, str(image))
            return hashlib.sha256(str(seen.size).encode() + seen.tobytes()).hexdigest()
        check_image(content, str(image))
    except UnicodeEncodeError:
        return UserError(f"The name {str(image)!r} is not UTF-8, so it cannot be stored. Rename the file.")
    except UserError as error:
        return error
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with Path(content).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
