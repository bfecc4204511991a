"""The arrays in the files and folders that a user names."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np

from data_loaders.common.errors import UserError, redact
from data_loaders.common.storage import Address
from data_loaders.datasets.items import stored_features
from data_loaders.sources.arrays import Array, reading
from data_loaders.sources.matlab_files import read_hdf5, read_mat
from data_loaders.sources.numpy_files import read_npy, read_npz
from data_loaders.sources.parquet_files import read_parquet
from data_loaders.sources.tables import column_name, read_table, split_key
from data_loaders.sources.text_files import TableColumn, TextFile, read_text

READERS: dict[str, Callable[[Path], Iterator[Array]]] = {
    ".mat": read_mat,
    ".npy": read_npy,
    ".npz": read_npz,
    **dict.fromkeys([".h5", ".hdf5", ".h5py", ".hdf"], read_hdf5),
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".list"], read_text),
}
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
        sources: Files, and folders whose files are all to be opened.
    """

    def __init__(self, sources: Sequence[Address] = ()) -> None:
        self._files: dict[Path, list[Array]] = {}
        self.named_files: list[Path] = []
        for source in sources:
            if "://" in str(source):
                raise UserError(f"{redact(str(source))} is not a dataset, and feature files must be on a local disk.")
            path = Path(source).expanduser()
            if path.is_dir():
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
            path: The file.

        Returns:
            Its arrays.
        """
        if (real := Path(os.path.realpath(path))) not in self._files:
            self._files[real] = _read(path)
        return self._files[real]

    def pick(self, argument: Address) -> Array:
        """Find the array that the user named.

        Args:
            argument: `FILE:KEY`, a FILE that holds one array, or a KEY of a file that is open already.

        Returns:
            The one array that fits.
        """
        path, key = split_key(argument)
        if key is None and not path.exists() and self._files and path.suffix.lower() not in READERS:
            arrays, key = self.arrays, str(argument)
        else:
            arrays = self.add(path)
            if isinstance(arrays[0], TextFile):
                return TableColumn(read_table(path, [key]), key) if key else arrays[0]
        matches = [array for array in arrays if key in (None, array.key)]
        matches = matches or [array for array in arrays if column_name(key or "") == column_name(array.key)]
        if len(matches) != 1:
            problem = f"{argument} fits {len(matches)} arrays" if matches else f"There is no array {argument}"
            raise UserError(f"{problem}. Name one as FILE:KEY.\nFound: {listing(arrays)}")
        return matches[0]

    def _add_folder(self, folder: Path) -> None:
        files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith((".", "~$")))
        readable = [path for path in files if path.suffix.lower() in READERS]
        if len(readable) > MAX_FOLDER_FILES:
            raise UserError(
                f"{folder} holds {len(readable):,} data files, and the limit is {MAX_FOLDER_FILES}. "
                "Name the files, or use `csan extract` for raw images and texts."
            )
        pickles = [path for path in files if path.suffix.lower() in PICKLES]
        if pickles and all(READERS[path.suffix.lower()] is read_text for path in readable):
            raise _pickle_refusal(pickles)
        if not readable:
            raise UserError(
                f"{folder} holds no feature files ({', '.join(READERS)}). For raw images, use `csan extract`."
            )
        for path in readable:
            self.add(path)


def read_features(argument: Address) -> np.ndarray:
    """Read one matrix, in any format that `csan import` reads.

    Args:
        argument: The matrix, as `FILE[:KEY]`. A lone vector is one row.

    Returns:
        Its rows as float32.
    """
    array = Catalog().pick(argument)
    if not isinstance(array, TextFile) and len(array.shape) == 1:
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


def _read(path: Path) -> list[Array]:
    if not path.is_file():
        raise UserError(f"There is no file at {path}.")
    suffix = path.suffix.lower()
    if suffix in PICKLES:
        raise _pickle_refusal([path])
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
