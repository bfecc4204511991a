"""Finds the file that a table's cell names, however the system that wrote the table spelt it."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from urllib.parse import unquote

from data_loaders.common.errors import redact
from data_loaders.common.storage import Location
from data_loaders.sources.image_names import is_image_name, without_caption_number
from data_loaders.sources.raw.images import FileImage
from data_loaders.sources.raw.listing import Problem

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class _Folder:
    """The names in a folder. Listing it once is quicker than asking for each file, above all on an object store."""

    def __init__(self, place: Location) -> None:
        self.path = place.path
        self.used: set[str] = set()
        try:
            self.names = set(os.listdir(place.path or "/") if place.is_local else place.names())  # noqa: PTH208
        except (OSError, ValueError):
            self.names = set()

    def matches(self, name: str) -> Collection[str]:
        """The entries that a name may mean. One that is spelt exactly so is the only match."""
        for spelling in (name, unquote(name)):
            if spelling in self.names:
                return [spelling]
            if alike := self._by_folded_name.get(_folded(spelling)):
                # Case tells files apart on Linux. The Unicode form differs only by the system that wrote the name.
                composed = unicodedata.normalize("NFC", spelling)
                return [other for other in alike if unicodedata.normalize("NFC", other) == composed] or alike
        return ()

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for name in sorted(self.names):
            by_name[_folded(name)].append(name)
        return by_name


class PathFinder:
    """Looks up the paths of one table. Links are not followed, since their targets may have no meaningful names.

    Args:
        root: The folder where relative paths start.

    Attributes:
        respelt: For each cell that was found under another spelling, the file's real path.
    """

    def __init__(self, root: Location) -> None:
        self.respelt: dict[str, str] = {}
        self._root = root
        self._listed: dict[str, _Folder] = {}
        self._meant: dict[str, tuple[str, list[_Folder], bool]] = {}
        self._moved_from: dict[str, str] = {}
        self._buckets: dict[str, Location] = {}

    def find(self, cell: str, *, is_confined: bool = False) -> FileImage | Problem:
        """Find a cell's file.

        Args:
            cell: A path, relative or absolute, or a URI.
            is_confined: Whether to refuse a path that leads out of the root, as a template's must not.

        Returns:
            The image, which may turn out to be missing, or why the cell names none.
        """
        path = cell.replace("\\", "/")
        if is_confined and not self._is_inside(path):
            cause = f"The template leads out of {self._root}. Name the images' folder with --images, and start there."
            return Problem(redact(cell), cause)
        if "://" in path:
            if not path.startswith("file://"):
                return self._on_store(cell)
            path = re.sub(r"^/(?=[A-Za-z]:)", "", path.removeprefix("file://").removeprefix("localhost"))
        head, slash, name = path.rpartition("/")
        written_folder = head + slash
        if written_folder not in self._meant:
            self._meant[written_folder] = self._folders_meant(written_folder)
        exact, folders, is_moved = self._meant[written_folder]
        if len(folders) == 1 and name in folders[0].names:
            found = [(folders[0], name)]
        else:
            found = [(folder, match) for folder in folders for match in folder.matches(name)]
            if not found and name != (name := without_caption_number(name)):
                found = [(folder, match) for folder in folders for match in folder.matches(name)]
        if not found:
            return FileImage(self._root, f"{exact}/{name}")
        paths = [f"{folder.path}/{match}" for folder, match in found]
        if len(paths) > 1:
            return Problem(cell, f"{cell} could be {' or '.join(paths)}. Spell it exactly as one of them.")
        if is_moved and self._moved_from.setdefault(paths[0], _folded(written_folder)) != _folded(written_folder):
            cause = f"{cell} and its namesake in another folder would both be {paths[0]}."
            return Problem(cell, f"{cause} Name the folder that holds both folders with --images.")
        folder, match = found[0]
        folder.used.add(match)
        if match != name or folder.path != exact:
            self.respelt[cell] = paths[0]
        return FileImage(self._root, paths[0])

    def unused(self) -> Iterator[FileImage]:
        """The images that no cell named, in the folders where others were found."""
        for folder in self._listed.values():
            for name in sorted(folder.names - folder.used) if folder.used else ():
                if is_image_name(name) and not name.startswith("."):
                    yield FileImage(self._root, f"{folder.path}/{name}")

    def _is_inside(self, path: str) -> bool:
        if "://" in path or path.startswith("~") or (_ABSOLUTE.match(path) and not self._root.is_local):
            return False
        joined = posixpath.normpath(posixpath.join(self._root.path, path))
        return joined.startswith(f"{self._root.path.rstrip('/')}/") and not re.match("[A-Za-z]:/", path)

    def _on_store(self, uri: str) -> FileImage | Problem:
        scheme, _, path = uri.partition("://")
        if scheme not in ("s3", "gs"):
            return Problem(redact(uri), f"{redact(uri)} is a web address. Download the images first.")
        bucket = f"{scheme}://{path.partition('/')[0]}"
        if bucket not in self._buckets:
            # The source's own address may name an endpoint and credentials, which then hold for its images too.
            self._buckets[bucket] = self._root if scheme == self._root.scheme else Location.of(bucket)
        return FileImage(self._buckets[bucket], path)

    def _folders_meant(self, written: str) -> tuple[str, list[_Folder], bool]:
        """The folder as it is written, those that it may mean, and whether they lie where another machine's did."""
        written = os.path.expanduser(written) if self._root.is_local else written  # noqa: PTH111
        exact = posixpath.normpath(posixpath.join(self._root.path, written)).rstrip("/")
        is_absolute = bool(_ABSOLUTE.match(written))
        if (self._root.is_local or not is_absolute) and self._list(exact).names:
            return exact, [self._list(exact)], False
        parts = [part for part in posixpath.normpath(written).split("/") if part not in ("", ".")]
        if not is_absolute:
            return exact, self._descend(self._root.path, parts), False
        if self._root.is_local and (folders := self._descend("", parts)):
            return exact, folders, False
        # The longest end of the path that exists under the root is where the folder has been copied to.
        ends = (self._descend(self._root.path, parts[start:]) for start in range(len(parts) + 1))
        return exact, next(filter(None, ends)), True

    def _descend(self, start: str, parts: list[str]) -> list[_Folder]:
        paths = [start]
        for part in parts:
            if part == "..":
                paths = [posixpath.dirname(path) for path in paths]
            else:
                paths = [f"{path}/{name}" for path in paths for name in self._list(path).matches(part)]
        return [self._list(path) for path in paths]

    def _list(self, path: str) -> _Folder:
        if path not in self._listed:
            self._listed[path] = _Folder(replace(self._root, path=path))
        return self._listed[path]


def _folded(name: str) -> str:
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()
