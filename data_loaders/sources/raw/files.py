"""The files of a folder or of some shards, sorted by what they are."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pyarrow import fs

from data_loaders.common.storage import Location
from data_loaders.sources.raw.images import RawImage
from data_loaders.sources.raw.listing import Problem

SIDECAR_SUFFIXES = (".txt", ".json", ".cls")
"""The endings of the files that go with an image: its captions, its columns and its class."""
# The captions of one image take a few hundred bytes, and its EXIF data as JSON some thousands.
MAX_SIDECAR_BYTES = 1 << 20
# The thumbnails, bins and snapshots of Synology, QNAP, Windows, macOS, Linux and Lightroom.
_PASSED_OVER = re.compile(
    r"@eaDir|#recycle|#snapshot|@Recycle|@Recently-Snapshot|@__thumb|\$RECYCLE\.BIN|RECYCLER|System Volume Information"
    r"|Thumbs\.db|desktop\.ini|__MACOSX|Network Trash Folder|lost\+found|.*\.lrdata",
    re.IGNORECASE,
)

Key = tuple[str, str]
"""A file's folder or shard, as the start of its address, and its path in that."""


@dataclass
class Tree:
    """Images, and the files beside them."""

    images: dict[Key, RawImage] = field(default_factory=dict)
    """The images in order."""
    sidecars: dict[Key, bytes | Location] = field(default_factory=dict)
    """The files that may go with an image, or their content."""
    others: list[str] = field(default_factory=list)
    """The addresses of all other files."""
    problems: list[Problem] = field(default_factory=list)
    """What could not be listed."""


def is_passed_over(name: str) -> bool:
    """Test a file or a folder.

    Args:
        name: Its own name.

    Returns:
        Whether it is hidden, or holds a system's thumbnails or its bin.
    """
    return name.startswith(".") or bool(_PASSED_OVER.fullmatch(name))


def visible_files(root: Location, problems: list[Problem]) -> list[str]:
    """Walk a folder.

    Args:
        root: The folder.
        problems: Gains each folder below it that cannot be listed.

    Returns:
        The paths below it in a fixed order, in which a folder's files come before its folders.
    """
    if root.is_local:
        return list(_walk(root.path, problems))
    entries = root.filesystem.get_file_info(fs.FileSelector(root.path, recursive=True, allow_not_found=True))
    paths = [entry.path.removeprefix(root.path).lstrip("/").split("/") for entry in entries if entry.is_file]
    ordered = sorted(paths, key=lambda parts: (parts[:-1], parts[-1]))
    return ["/".join(parts) for parts in ordered if not any(map(is_passed_over, parts))]


def _walk(root: str, problems: list[Problem]) -> Iterator[str]:
    def record(error: OSError) -> None:
        problems.append(Problem(error.filename, f"The folder cannot be listed: {error.strerror}."))

    seen = set()
    for folder, folders, names in os.walk(root, onerror=record, followlinks=True):
        seen.add(Path(folder).resolve())
        wanted = (name for name in folders if not is_passed_over(name))
        folders[:] = sorted(name for name in wanted if Path(folder, name).resolve() not in seen)
        start = f"{folder}/".removeprefix(root).lstrip("/")
        yield from (start + name for name in sorted(names) if not is_passed_over(name))
