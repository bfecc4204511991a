"""NumPy's .npy and .npz, and SciPy's sparse .npz."""

import math
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array
from data_loaders.sources.limits import refuse_too_many_rows
from data_loaders.sources.matrices import Densified, Streamed, batch_rows


def read_npy(path: Path) -> Iterator[Array]:
    """Open a .npy file.

    Args:
        path: The file.

    Returns:
        Its one array.
    """
    with path.open("rb") as file:
        shape, _, dtype = _header(file)
    if dtype.hasobject:
        raise _pickled(str(path))
    refuse_too_many_rows(path, shape)
    yield Array(path, "", _Mapped(path, shape, dtype))


def read_npz(path: Path) -> Iterator[Array]:
    """Open a .npz file.

    Args:
        path: The file.

    Returns:
        Its arrays, or the one sparse matrix that SciPy saved in it.
    """
    with zipfile.ZipFile(path) as archive:
        headers = {name: _member_header(path, archive, name) for name in archive.namelist() if name.endswith(".npy")}
    if {"format.npy", "shape.npy", "data.npy"} <= set(headers):
        from scipy.sparse import load_npz

        yield Array(path, "", Densified(load_npz(path)))
        return
    for member, (shape, dtype) in headers.items():
        if shape or dtype.hasobject:
            data = Streamed(shape, dtype, partial(_member_batches, path, member))
            yield (_Pickled if dtype.hasobject else Array)(path, member.removesuffix(".npy"), data)


def _member_header(path: Path, archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype]:
    """A member's shape and type, once it is known to be as large as they say."""
    with archive.open(member) as file:
        shape, _, dtype = _header(file)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > archive.getinfo(member).file_size:
        raise UserError(f"{path}:{member.removesuffix('.npy')} is damaged: it is too small for its shape {shape}.")
    return shape, dtype


class _Mapped:
    """Mapped anew for each slice: a lasting map would keep every page that was read in this process's memory."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._path = path
        self.shape = shape
        self.dtype = dtype
        npy.open_memmap(path, mode="r")  # Fails now if the file is cut off.

    def __getitem__(self, rows: slice) -> np.ndarray:
        return npy.open_memmap(self._path, mode="r")[rows]


class _Pickled(Array):
    """Refused only when used, so that it does not block the file's other arrays."""

    @property
    def holds_vectors(self) -> bool:
        return True

    def features(self) -> Array:
        raise _pickled(str(self))

    def whole(self) -> np.ndarray:
        raise _pickled(str(self))

    def scalars(self) -> None:
        return None


def _pickled(name: str) -> UserError:
    return UserError(
        f"{name} holds pickled Python objects, and unpickling runs code.\n"
        "Save it again as a plain array: np.array(values, dtype=str) for names, np.stack(values) for vectors."
    )


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    return npy.read_array_header_1_0(file) if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0(file)


def _member_batches(path: Path, member: str) -> Iterator[np.ndarray]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        shape, by_column, dtype = _header(file)
        step = shape[0] if by_column else batch_rows(shape)
        for start in range(0, shape[0], step):
            batch = (min(step, shape[0] - start), *shape[1:])
            content = file.read(math.prod(batch) * dtype.itemsize)
            yield np.frombuffer(content, dtype).reshape(batch, order="F" if by_column else "C")
