"""Makes sure that all which an open index reads, however late, comes from the version that it opened."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location

Loaded = TypeVar("Loaded")

_HEADER_BYTES = 4096  # The header of a .npy file of a plain matrix takes 128.


class Outdated(UserError):
    """A file of the version that was opened has been replaced or removed."""

    def __init__(self) -> None:
        super().__init__("The index has been rebuilt or removed since it was opened. Open it again.")


class Snapshot:
    """Remembers which state of each file a folder held, refuses to read any other, and keeps what it has read.

    Args:
        folder: The index.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._states: dict[str, str | None] = {}
        self._loaded: dict[tuple[str, Callable[[Location], Any] | None], Any] = {}
        self._mapped: dict[str, os.stat_result] = {}
        self._lock = threading.RLock()

    def add(self, *names: str) -> None:
        """Notes the present state of the files at these paths in the folder."""
        self._states |= {name: (self._folder / name).version() for name in names}

    def has_changed(self, *names: str) -> bool:
        """Whether one of these files is no longer as `add` found it."""
        return any((self._folder / name).version() != self._states[name] for name in names)

    def take_over(self, older: Snapshot) -> None:
        """Shares all that an older snapshot has read from files that are still the same."""
        same = {name for name, state in older._states.items() if self._states.get(name) == state}
        self._loaded |= {key: value for key, value in older._loaded.copy().items() if key[0] in same}
        self._mapped |= {name: status for name, status in older._mapped.copy().items() if name in same}

    @contextmanager
    def unchanged(self, *names: str) -> Iterator[None]:
        """Wraps a block that reads these files, and refuses its result, or its error, if one of them has changed."""
        try:
            yield
        finally:
            if self.has_changed(*names):
                raise Outdated from None

    def load(self, name: str, size: int, read: Callable[[Location], Loaded]) -> Loaded:
        """Reads a file, unless that has been done before.

        Args:
            name: A file that was given to `add`.
            size: Its size in bytes.
            read: Makes the result from the file.
        """
        loaded: Loaded | None = self._loaded.get((name, read))
        if loaded is not None:
            return loaded
        with self._lock:  # Of several threads that want a file, one reads it.
            if (name, read) not in self._loaded:
                with self.unchanged(name):
                    file = self._folder / name
                    if not file.is_file() or file.size() != size:
                        raise UserError(f"{file} is missing or cut off. Build the index again.")
                    loaded = read(file)
                self._loaded[name, read] = loaded
            return cast(Loaded, self._loaded[name, read])

    def made_from(self, name: str) -> dict[str, Any]:
        """A place for what is computed from a file. Like the file's content, it passes on to later snapshots."""
        place: dict[str, Any] = self._loaded.setdefault((name, None), {})
        return place

    def matrix(self, name: str, size: int, *, in_memory: bool = False) -> np.ndarray:
        """A stored array. One on a disk is mapped into memory: call `check_mapped` after using it.

        Args:
            name: A .npy file that was given to `add`.
            size: Its size in bytes.
            in_memory: Whether to hold a copy of it, now and from here on.
        """
        if in_memory or not self._folder.is_local or (name, _read_matrix) in self._loaded:
            matrix = self.load(name, size, _read_matrix)
            if self._mapped.pop(name, None):
                with self._lock:
                    self._loaded.pop((name, _map_matrix), None)
            return matrix
        self.check_mapped([name])
        matrix, self._mapped[name] = self.load(name, size, _map_matrix)
        return matrix

    def check_mapped(self, names: Iterable[str] | None = None) -> None:
        """A memory map outlives its file's deletion or replacement, but shows what `cp` writes into that very file."""
        mapped = self._mapped.copy()
        for name in mapped.keys() & (mapped if names is None else names):
            try:
                then, now = mapped[name], Path(self._folder.path, name).stat()
            except FileNotFoundError:
                continue
            if os.path.samestat(then, now) and (then.st_mtime_ns, then.st_size) != (now.st_mtime_ns, now.st_size):
                raise Outdated


def _map_matrix(file: Location) -> tuple[np.ndarray, os.stat_result]:
    return np.asarray(np.load(file.path, "r")), Path(file.path).stat()


def _read_matrix(file: Location) -> np.ndarray:
    """Reads straight into the array. `np.load` would hold a download twice, or fetch it in thousands of requests."""
    with file.open() as stream:
        header = io.BytesIO(stream.read(min(stream.size(), _HEADER_BYTES)))
        np.lib.format.read_magic(header)
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
        if dtype.hasobject:
            raise UserError(f"{file} is damaged. Build the index again.")
        matrix = np.empty(shape, dtype)
        stream.seek(header.tell())
        if stream.readinto(matrix.reshape(-1).view(np.uint8)) != matrix.nbytes:
            raise UserError(f"{file} is cut off. Build the index again.")
    return matrix
