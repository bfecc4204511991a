"""Raw images in a folder per class, each with a same-named .txt file beside it or in a parallel tree."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.datasets.labels import Labels
from data_loaders.sources.captions import Collection, clean_captions, default_ids
from data_loaders.sources.names import SPLIT_SPELLINGS
from data_loaders.sources.tables import open_text

# HEIC is listed so that such a file is refused by name, and not passed over.
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".ppm", ".heic"}


def read_class_folders(root: Path, texts: Path | None = None) -> Collection:
    """Each line of a text file is one caption. `texts` names a parallel tree that lies outside `root`."""
    root = root.resolve()
    files = list(visible_files(root))
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise UserError(f"There are no images under {root}.")
    if texts:
        text_files = [texts / image.relative_to(root).with_suffix(".txt") for image in images]
    else:
        text_files = _find_texts(images, [file for file in files if file.suffix.lower() == ".txt"])
    classes, splits = _classes_and_splits([image.relative_to(root).parent.parts for image in images])
    return Collection(
        paths=images,
        captions=[_read_captions(file) for file in text_files],
        labels=Labels.from_names(classes),
        ids=default_ids(images),
        splits=splits,
        origins=[str(image.parent) for image in images],
    )


def visible_files(root: Path) -> Iterator[Path]:
    """In a fixed order, without what macOS and version control leave about."""
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        seen.add(Path(folder).resolve())
        wanted = (name for name in folders if not name.startswith((".", "__MACOSX")))
        folders[:] = sorted(name for name in wanted if Path(folder, name).resolve() not in seen)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def _find_texts(images: Sequence[Path], texts: Sequence[Path]) -> list[Path]:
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
        if not matches:
            raise UserError(
                f"{image} has no {image.stem}.txt beside it or in a parallel tree.\n"
                "Name that tree with --texts, or give a caption table as the source."
            )
        if len(matches) > 1:
            raise UserError(f"Both {matches[0]} and {matches[1]} fit {image}. Name the tree of texts with --texts.")
        found.append(matches[0])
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
        if splits is None and all(name.lower() in SPLIT_SPELLINGS for name in names):
            splits = np.array([SPLIT_SPELLINGS[name.lower()] for name in names])
        elif classes is None and len(set(names)) > 1:
            classes = names
    return [(name,) if name else () for name in classes or [""] * len(folders)], splits


def _read_captions(path: Path) -> list[str]:
    with open_text(path) as file:
        captions = clean_captions(file.readlines())
    if not captions:
        raise UserError(f"{path} is empty.")
    return captions
