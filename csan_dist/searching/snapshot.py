"""Makes sure that all which an open index reads, however late, comes from the build that it opened."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location


class Snapshot:
    """Remembers which version of each file a folder held, and refuses to read any other.

    Args:
        folder: The index.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._versions: dict[str, str | None] = {}
        self._matrices: dict[str, np.ndarray] = {}
        self._mapped: dict[str, os.stat_result] = {}

    def add(self, *names: str) -> None:
        """Notes the files' present versions.

        Args:
            *names: Their paths in the folder.
        """
        self._versions |= {name: (self._folder / name).version() for name in names}

    @contextmanager
    def unchanged(self, *names: str) -> Iterator[None]:
        """Wraps a block that reads files, and refuses its result, or its error, if one of them has changed.

        Args:
            *names: Files that were given to `add`.
        """
        try:
            yield
        finally:
            if any((self._folder / name).version() != self._versions[name] for name in names):
                raise self._rebuilt() from None

    @contextmanager
    def whole_file(self, name: str, size: int) -> Iterator[Location]:
        """Like `unchanged`, for one file whose size is known.

        Args:
            name: A file that was given to `add`.
            size: Its size in bytes.

        Yields:
            The file.
        """
        file = self._folder / name
        with self.unchanged(name):
            if not file.is_file() or file.size() != size:
                raise UserError(f"{file} is missing or cut off. Build the index again.")
            yield file

    @contextmanager
    def matrix(self, name: str, size: int) -> Iterator[np.ndarray]:
        """Wraps a block that uses a stored array. The array is mapped into memory or downloaded only once.

        Args:
            name: A .npy file that was given to `add`.
            size: Its size in bytes.

        Yields:
            The array.
        """
        if name not in self._matrices:
            with self.whole_file(name, size) as file:
                if file.is_local:
                    self._mapped[name] = Path(file.path).stat()
                matrix = np.load(file.path, "r") if file.is_local else np.load(io.BytesIO(file.read()))
            self._matrices[name] = np.asarray(matrix)
        self._refuse_if_overwritten(name)
        yield self._matrices[name]
        self._refuse_if_overwritten(name)

    def _refuse_if_overwritten(self, name: str) -> None:
        """A memory map outlives its file's deletion or replacement, but shows what `cp` writes into that very file."""
        if (then := self._mapped.get(name)) is None:
            return
        try:
            now = Path(self._folder.path, name).stat()
        except FileNotFoundError:
            return
        if os.path.samestat(then, now) and (then.st_mtime_ns, then.st_size) != (now.st_mtime_ns, now.st_size):
            raise self._rebuilt()

    def _rebuilt(self) -> UserError:
        return UserError(f"The index {self._folder} has been rebuilt or removed since it was opened. Open it again.")
