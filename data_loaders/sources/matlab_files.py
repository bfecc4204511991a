"""MAT files of either generation, and plain HDF5, which is what MAT v7.3 is underneath.

Both are decoded to one form (dicts for structs and groups, lists for cells), so that both give the same arrays.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from data_loaders.sources.arrays import Array
from data_loaders.sources.matrices import Densified, Transposed

# Holds a band of chunks across all columns, so that reading by rows inflates each chunk once.
CHUNK_CACHE_BYTES = 128 << 20


def read_mat(path: Path) -> Iterator[Array]:
    from scipy.io import loadmat

    # Without `mat_dtype`, doubles that MATLAB packed into bytes would come back as bytes.
    variables = loadmat(path, mat_dtype=True, struct_as_record=False, spmatrix=False, appendmat=False)
    return _arrays(path, "", {key: _from_v5(value) for key, value in variables.items() if not key.startswith("__")})


def read_hdf5(path: Path) -> Iterator[Array]:
    """The file closes when the last of its arrays is dropped."""
    return _arrays(path, "", _from_hdf5(h5py.File(path, rdcc_nbytes=CHUNK_CACHE_BYTES, rdcc_nslots=20_011)))


def _arrays(path: Path, key: str, value: Any) -> Iterator[Array]:
    """Members of structs, groups and cells are named as `outer/inner` and `cell/0`."""
    if (
        isinstance(value, list)
        and value
        and all(item is None or getattr(item, "shape", 0) in [(1,), (1, 1)] for item in value)
    ):
        # A cell of names or numbers is a column, and no collection of arrays.
        yield Array(path, key, np.array([None if item is None else item[:].item() for item in value], dtype=object))
    elif isinstance(value, list | dict):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays(path, f"{key}/{name}".removeprefix("/"), item)
    elif value is not None:
        yield Array(path, key, value)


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

        starts = node["jc"][:]
        values, rows = (node[name][:] if name in node else np.empty(0, int) for name in ("data", "ir"))
        return Densified(csc_array((values, rows, starts), shape=(int(node.attrs["MATLAB_sparse"]), len(starts) - 1)))
    if isinstance(node, h5py.Group):
        # Links are not followed: they may loop, or lead to other files.
        own = [name for name in node if name[0] != "#" and isinstance(node.get(name, getlink=True), h5py.HardLink)]
        return {name: _from_hdf5(node[name]) for name in own}
    if not isinstance(node, h5py.Dataset) or not node.shape or node.attrs.get("MATLAB_empty"):
        return None
    kind = np.bytes_(node.attrs.get("MATLAB_class", b""))
    if not kind:
        return node
    if kind == b"cell":
        return [_from_hdf5(node.file[reference]) for reference in node[:].ravel()]
    if kind == b"char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in node[:].T])
    # MATLAB's own objects, such as `string` and `categorical`, are stored as opaque handles.
    return None if "MATLAB_object_decode" in node.attrs else Transposed(node)
