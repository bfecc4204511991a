"""The arrays in the files and folders that a user names."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from data_loaders.common.errors import UserError, redact
from data_loaders.common.storage import Address
from data_loaders.datasets.items import stored_features
from data_loaders.datasets.manifest import MANIFEST
from data_loaders.sources.arrays import Array, reading
from data_loaders.sources.in_memory import read_in_memory
from data_loaders.sources.matlab_files import read_hdf5, read_mat
from data_loaders.sources.names import COLUMN_SYNONYMS
from data_loaders.sources.numpy_files import read_npy, read_npz
from data_loaders.sources.parquet_files import read_parquet
from data_loaders.sources.shards import shard_files, stack_shards
from data_loaders.sources.table_cells import column_name
from data_loaders.sources.tables import read_table, split_key
from data_loaders.sources.text_files import TEXT_SUFFIXES, TableColumn, TextFile, read_text, table_columns

Source = Address | Any
"""A path, or a data frame or an array in memory."""

READERS: dict[str, Callable[[Path], Iterator[Array]]] = {
    ".mat": read_mat,
    ".npy": read_npy,
    ".npz": read_npz,
    **dict.fromkeys([".h5", ".hdf5", ".h5py", ".hdf"], read_hdf5),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys(TEXT_SUFFIXES, read_text),
}
# These are read only if the user names them, because a folder of features may also hold settings and reports.
OTHER_TABLES = (".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson")
PICKLES = {
    **dict.fromkeys([".pkl", ".pickle"], "pickle.load(open({!r}, 'rb'))"),
    **dict.fromkeys([".pt", ".pth"], "__import__('torch').load({!r})"),
}
# No layout has more than some dozens of files. A folder with more holds a file per item.
MAX_FOLDER_FILES = 200
# Enough for all arrays of any known layout, in a message that stays readable.
ARRAYS_SHOWN = 24


class Catalog:
    """The arrays of some files.

    Args:
        sources: Files, folders whose files are all to be opened, and data in memory.

    Attributes:
        named_files: The files that were named one by one.
        unread: The files and folders that lie in a named folder, and are of no kind that is read.
    """

    def __init__(self, sources: Sequence[Source] = ()) -> None:
        self._files: dict[Path, list[Array]] = {}
        self.named_files: list[Path] = []
        self.unread: list[Path] = []
        for source in sources:
            if not isinstance(source, str | os.PathLike):
                first = self._add_in_memory(source, "source")[0]
                if first.is_lone_array and not first.key:
                    raise UserError("An array does not say what it holds. For sources=array, pass image= and text=.")
                self.named_files.append(first.path)
            elif "://" in str(source):
                raise UserError(f"{redact(str(source))} is not a dataset, and feature files must be on a local disk.")
            elif (path := Path(source).expanduser()).is_dir() and not shard_files(path):
                self._add_folder(path)
            else:
                self.add(path)
                self.named_files.append(path)

    @property
    def arrays(self) -> list[Array]:
        """The arrays of all open files."""
        return [array for arrays in self._files.values() for array in arrays]

    def add(self, path: Path) -> list[Array]:
        """Open a file, unless it is open already.

        Args:
            path: The file, or a folder of numbered shards.

        Returns:
            Its arrays.
        """
        if (real := Path(os.path.realpath(path))) not in self._files:
            self._files[real] = _side_by_side(_read(path))
        return self._files[real]

    def table(self, source: Source, name: str) -> list[Array]:
        """Open a table.

        Args:
            source: Its file, or a data frame.
            name: What messages call it if it is in memory.

        Returns:
            Its columns.
        """
        is_file = isinstance(source, str | os.PathLike)
        arrays = self.add(Path(source).expanduser()) if is_file else self._add_in_memory(source, name)
        columns = arrays[0].listed() if isinstance(arrays[0], TextFile) else [array for array in arrays if array.key]
        if not columns:
            raise UserError(f"{arrays[0].path} should be a table with a header, and a column of ids.")
        return columns

    def pick(self, argument: Source, name: str = "array") -> Array:
        """Find the array that the user named.

        Args:
            argument: `FILE:KEY`, a FILE that holds one array, a KEY of a file that is open already, or data in memory.
            name: What messages call it if it is in memory.

        Returns:
            The one array that fits.
        """
        if not isinstance(argument, str | os.PathLike):
            arrays, key = self._add_in_memory(argument, name), None
            argument = arrays[0].path
        else:
            path, key = split_key(argument)
            if key is None and not path.exists() and self._files and path.suffix.lower() not in READERS:
                arrays, key = self.arrays, str(argument)
            else:
                arrays = self.add(path)
                if key and isinstance(arrays[0], TextFile) and key not in [array.key for array in arrays]:
                    return TableColumn(path, read_table(path, [key]), key)
        if key is None and not arrays[0].is_lone_array:
            return arrays[0]
        if key is None and len(arrays) > 1:
            names = [name, *COLUMN_SYNONYMS.get(name.removesuffix("s"), []), name.removesuffix("s")]
            key = next((array.key for array in arrays if column_name(array.key) in names), None)
        matches = [array for array in arrays if key in (None, array.key)]
        matches = matches or [array for array in arrays if column_name(key or "") == column_name(array.key)]
        if len(matches) != 1:
            problem = f"{argument} fits {len(matches)} arrays" if matches else f"There is no array {argument}"
            raise UserError(f"{problem}. Name one as FILE:KEY.\nFound: {listing(arrays)}")
        return matches[0]

    def _add_in_memory(self, value: object, name: str) -> list[Array]:
        path = Path(f"<{name}>")
        while path in self._files:
            path = Path(f"<next {path.name[1:]}")
        self._files[path] = _side_by_side(read_in_memory(path, value))
        return self._files[path]

    def _add_folder(self, folder: Path) -> None:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
        files = [path for path in entries if path.is_file()]
        sharded = [path for path in entries if path.is_dir() and shard_files(path)]
        readable = [path for path in files if path.suffix.lower() in READERS]
        if len(readable) > MAX_FOLDER_FILES:
            raise UserError(
                f"{folder} holds {len(readable):,} data files, and the limit is {MAX_FOLDER_FILES}. "
                "Name the files, or use `csan extract` for raw images and texts."
            )
        pickles = [path for path in files if path.suffix.lower() in PICKLES]
        if pickles and all(READERS[path.suffix.lower()] is read_text for path in readable):
            raise _pickle_refusal(pickles)
        if not readable and not sharded:
            raise UserError(
                f"{folder} holds no feature files ({', '.join(READERS)}). For raw images, use `csan extract`."
            )
        opened = {*readable, *sharded}
        self.unread += [path for path in entries if path not in opened and not (path / MANIFEST).is_file()]
        for path in [*readable, *sharded]:
            self.add(path)


def read_features(argument: Address) -> np.ndarray:
    """Read one matrix, in any format that `csan import` reads.

    Args:
        argument: The matrix, as `FILE[:KEY]`. A lone vector is one row.

    Returns:
        Its rows as float32.
    """
    array = Catalog().pick(argument)
    if not array.holds_vectors:
        array = Array(array.path, array.key, array.values()[None])
    array = array.features()
    return stored_features(array.whole(), array.where).astype(np.float32)


def listing(arrays: Sequence[Array]) -> str:
    """List arrays for a message.

    Args:
        arrays: Any number of them.

    Returns:
        The names and shapes of the first ones, and a count of the rest.
    """
    more = f" and {len(arrays) - ARRAYS_SHOWN:,} more" if len(arrays) > ARRAYS_SHOWN else ""
    return ", ".join(array.describe() for array in arrays[:ARRAYS_SHOWN]) + more


def _side_by_side(arrays: list[Array]) -> list[Array]:
    """The arrays of one file, each of which now knows the others."""
    named = [array for array in arrays if array.key]
    for array in named:
        array.beside = named
    return arrays


def _read(path: Path) -> list[Array]:
    if path.is_dir() and (shards := shard_files(path)):
        return stack_shards(path, {number: _read(file) for number, file in shards.items()})
    if not path.is_file():
        raise UserError(f"There is no file at {path}.")
    suffix = path.suffix.lower()
    if suffix in PICKLES:
        raise _pickle_refusal([path])
    if suffix in OTHER_TABLES:
        return table_columns(path, read_table(path, []))
    reader = read_hdf5 if h5py.is_hdf5(path) else READERS.get(suffix)
    if reader is None:
        raise UserError(f"{path} is of no kind that can be read: {', '.join(READERS)}.")
    with reading(path):
        arrays = list(reader(path))
    if not arrays:
        raise UserError(f"{path} holds no arrays.")
    return arrays


def _pickle_refusal(paths: Sequence[Path]) -> UserError:
    lines = [f"{paths[0]} is a pickle, and unpickling runs code. If you trust it, convert it and import the .npz:"]
    for path in paths:
        load = PICKLES[path.suffix.lower()].format(str(path))
        code = f"import pickle, numpy; data = {load}\nnumpy.savez({str(path.with_suffix('.npz'))!r}, **data)"
        lines.append(code)
    return UserError("\n".join(lines))
