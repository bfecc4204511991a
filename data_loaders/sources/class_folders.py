"""Raw images in a folder per class, each with a same-named .txt file beside it or in a parallel tree."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.labels import Labels
from data_loaders.sources.captions import Collection, clean_captions, default_ids
from data_loaders.sources.names import RETRIEVAL_SPELLINGS, SPLIT_SPELLINGS
from data_loaders.sources.tables import open_lines

# HEIC is listed so that such a file is refused by name instead of being skipped.
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".ppm", ".heic"}


def read_class_folders(root: Path, texts: Path | None = None) -> Collection:
    """Read images and their text files, each line of which is one caption.

    Args:
        root: The folder of the class folders.
        texts: A parallel tree of text files, if it lies outside `root`.

    Returns:
        The images in a fixed order. One whose text file is missing or empty has no captions.
    """
    root = root.resolve()
    files = list(visible_files(root))
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise UserError(f"There are no images under {root}.")
    text_files: Sequence[Path | None]
    if texts:
        text_files = [texts / image.relative_to(root).with_suffix(".txt") for image in images]
    else:
        text_files = _find_texts(images, [file for file in files if file.suffix.lower() == ".txt"])
    captions = [_read_captions(file) if file and file.is_file() else [] for file in text_files]
    if not any(captions):
        raise UserError(
            f"No image has a text: {images[0]}, for one, has no {images[0].stem}.txt with a caption "
            f"{f'under {texts}' if texts else 'beside it or in a parallel tree'}.\n"
            "Name the tree of texts with --texts, or give a caption table as the source."
        )
    classes, splits = _classes_and_splits([image.relative_to(root).parent.parts for image in images])
    return Collection(
        paths=images,
        captions=captions,
        labels=Labels.from_names(classes),
        ids=default_ids(images),
        splits=splits,
        origins=[str(image.parent) for image in images],
    )


def visible_files(root: Path) -> Iterator[Path]:
    """Walk a folder.

    Args:
        root: The folder.

    Returns:
        The files below it in a fixed order, without the hidden ones that macOS and version control leave.
    """
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        seen.add(Path(folder).resolve())
        wanted = (name for name in folders if not name.startswith((".", "__MACOSX")))
        folders[:] = sorted(name for name in wanted if Path(folder, name).resolve() not in seen)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _find_texts(images: Sequence[Path], texts: Sequence[Path]) -> list[Path | None]:
    """The text beside each image; else the one whose path differs in one folder, in a tree without images."""
    image_folders = {image.parent for image in images}
    beside = {text.with_suffix(""): text for text in texts}
    parallel = defaultdict(list)
    for text in texts:
        if text.parent not in image_folders:
            for pattern in _with_any_one_folder(text):
                parallel[pattern].append(text)
    found = []
    for image in images:
        own = beside.get(image.with_suffix("")) or beside.get(image)
        matches = [own] if own else [text for key in _with_any_one_folder(image) for text in parallel.get(key, [])]
        if len(matches) > 1:
            raise UserError(f"Both {matches[0]} and {matches[1]} fit {image}. Name the tree of texts with --texts.")
        found.append(matches[0] if matches else None)
    return found


def _with_any_one_folder(path: Path) -> list[tuple[str, ...]]:
    parts = path.with_suffix("").parts
    return [(*parts[:depth], "*", *parts[depth + 1 :]) for depth in range(len(parts) - 1)]


def _classes_and_splits(folders: Sequence[tuple[str, ...]]) -> tuple[list[tuple[str, ...]], np.ndarray | None]:
    """A level of folders all named as splits gives the splits; the first other level that varies, the classes."""
    levels = [
        [parts[depth] if depth < len(parts) else "" for parts in folders] for depth in range(max(map(len, folders)))
    ]
    splits, classes = None, None
    for names in levels:
        words = {name.lower() for name in names}
        # A single folder called "gallery" or "db" is just where the images are kept.
        is_one_collection = len(words) == 1 and words <= set(RETRIEVAL_SPELLINGS)
        if splits is None and words <= set(SPLIT_SPELLINGS) and not is_one_collection:
            splits = np.array([SPLIT_SPELLINGS[name.lower()] for name in names])
        elif classes is None and len(set(names)) > 1:
            classes = names
    return [(name,) if name else () for name in classes or [""] * len(folders)], splits


def _read_captions(path: Path) -> list[str]:
    with open_lines(path) as lines:
        return clean_captions(list(lines))
