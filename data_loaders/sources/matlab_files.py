"""MAT files of either generation, and plain HDF5, which is what MAT v7.3 is underneath.

Both are decoded to one form (dicts for structs and groups, lists for cells), so that both give the same arrays.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.sources.arrays import Array
from data_loaders.sources.limits import refuse_too_many_rows
from data_loaders.sources.matrices import Densified, Transposed

# The cache holds a band of chunks across all columns, so that reading by rows inflates each chunk once.
CHUNK_CACHE_BYTES = 128 << 20
# HDF5 advises a prime that is well above the number of chunks in the cache.
CHUNK_CACHE_SLOTS = 20_011
# HDF5 reads what was never written as zeros, so a tiny file can declare any size. Deflate shrinks data 1,032-fold
# at most, and an array below the size given here is quick to read whatever it holds.
MAX_COMPRESSION = 2000
UNCHECKED_BYTES = 16 << 20


def read_mat(path: Path) -> Iterator[Array]:
    """Read a MAT file of version 4 or 5, whole.

    Args:
        path: The file.

    Returns:
        Its arrays.
    """
    from scipy.io import loadmat, whosmat

    # SciPy cannot list a file that holds one of MATLAB's own objects, though it reads the file's other variables.
    with suppress(TypeError):
        for name, shape, kind in whosmat(path, appendmat=False):
            refuse_too_many_rows(f"{path}:{name}", shape[:1] if kind == "sparse" else shape)
    # Without `mat_dtype`, doubles that MATLAB packed into bytes would come back as bytes.
    variables = loadmat(path, mat_dtype=True, struct_as_record=False, spmatrix=False, appendmat=False)
    return _arrays(path, "", {key: _from_v5(value) for key, value in variables.items() if not key.startswith("__")})


def read_hdf5(path: Path) -> Iterator[Array]:
    """Open an HDF5 file, or a MAT file of version 7.3. It closes when the last of its arrays is dropped.

    Args:
        path: The file.

    Returns:
        Its arrays.
    """
    file = h5py.File(path, rdcc_nbytes=CHUNK_CACHE_BYTES, rdcc_nslots=CHUNK_CACHE_SLOTS)
    return _arrays(path, "", _from_hdf5(file))


def _arrays(path: Path, key: str, value: Any) -> Iterator[Array]:
    """Members of structs, groups and cells are named as `outer/inner` and `cell/0`."""
    if (
        isinstance(value, list)
        and value
        and all(item is None or getattr(item, "shape", 0) in [(1,), (1, 1)] for item in value)
    ):
        # A cell array of single names or numbers is one column, not a collection of arrays.
        yield Array(path, key, np.array([None if item is None else item[:].item() for item in value], dtype=object))
    elif isinstance(value, list | dict):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays(path, f"{key}/{name}".removeprefix("/"), item)
    elif value is not None:
        yield _MatlabArray(path, key, value)


class _MatlabArray(Array):
    """Its size is checked only when it is used, so that it does not block the file's other arrays."""

    def features(self) -> Array:
        self._require_written()
        return super().features()

    def whole(self) -> np.ndarray:
        self._require_written()
        return super().whole()

    def _require_written(self) -> None:
        stored = self.data.columns if isinstance(self.data, Transposed) else self.data
        if isinstance(stored, h5py.Dataset):
            refuse_too_many_rows(self, self.shape)
            _written(stored)


def _written(node: h5py.Dataset) -> h5py.Dataset:
    """The array, if its file holds the values that it declares. A virtual array's values are in other files."""
    if not node.is_virtual and node.nbytes > max(UNCHECKED_BYTES, MAX_COMPRESSION * node.id.get_storage_size()):
        raise UserError(f"{_name_of(node)} declares the shape {node.shape}, and most of it was never written.")
    return node


def _name_of(node: h5py.Dataset) -> str:
    return f"{node.file.filename}:{node.name.removeprefix('/')}"


def _from_v5(value: Any) -> Any:
    if hasattr(value, "tocsr"):
        return Densified(value)
    if hasattr(value, "_fieldnames"):
        return {name: _from_v5(getattr(value, name)) for name in value._fieldnames}
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.names:
        return None
    if value.dtype != object:
        return value
    items = [_from_v5(item) for item in value.ravel(order="F")]
    return items[0] if len(items) == 1 and isinstance(items[0], dict) else items


def _from_hdf5(node: Any) -> Any:
    if "MATLAB_sparse" in node.attrs:
        from scipy.sparse import csc_array

        starts = _written(node["jc"])[:]
        values, rows = (_written(node[name])[:] if name in node else np.empty(0, int) for name in ("data", "ir"))
        return Densified(csc_array((values, rows, starts), shape=(int(node.attrs["MATLAB_sparse"]), len(starts) - 1)))
    if isinstance(node, h5py.Group):
        # Links are not followed: they may loop, or lead to other files.
        own = [name for name in node if name[0] != "#" and isinstance(node.get(name, getlink=True), h5py.HardLink)]
        return {name: _from_hdf5(node[name]) for name in own}
    if not isinstance(node, h5py.Dataset) or not node.shape or node.attrs.get("MATLAB_empty"):
        return None
    kind = np.bytes_(node.attrs.get("MATLAB_class", b""))
    if kind in (b"cell", b"char"):
        refuse_too_many_rows(_name_of(node), _written(node).shape)
    if kind == b"cell":
        return [_from_hdf5(node.file[reference]) for reference in node[:].ravel()]
    if kind == b"char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in node[:].T])
    if not kind:
        return node
    # MATLAB's own objects, such as `string` and `categorical`, are stored as opaque handles.
    return None if "MATLAB_object_decode" in node.attrs else Transposed(node)
