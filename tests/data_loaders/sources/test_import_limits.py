"""A file past a limit is refused by what it declares, before it is read."""

import io
import struct
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from numpy.lib import format as npy

from csan_dist import UserError, import_dataset
from data_loaders.sources import limits
from data_loaders.sources.catalog import read_features
from data_loaders.sources.raw.reader import read_raw
from data_loaders.sources.text_files import TextFile

BILLIONS = 2_000_000_000
TOO_MANY = "has 2,000,000,000 rows, and the limit is 100,000,000"
TEXT_READERS = {
    "table": read_raw,
    "matrix": read_features,
    "list": lambda path: TextFile(path).column("label"),
}


@pytest.mark.parametrize("reader", TEXT_READERS)
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a" * 4_000_001, "is longer than the limit of 4,000,000"),
        ("1," * 200_001, "has more cells than the limit"),
        ("1 " * 200_001, "has more cells than the limit"),
    ],
    ids=["characters", "cells", "words"],
)
def test_every_text_reader_refuses_an_oversized_line(tmp_path, reader, line, message):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "a.txt").write_text("image,text\n" + "1,2\n" * 40 + line)
    with pytest.raises(UserError, match=f"a.txt, line 42 {message}"):
        TEXT_READERS[reader](tmp_path / "a.txt")


def test_an_oversized_cell_is_named_as_such(tmp_path):
    (tmp_path / "a.csv").write_text("image,text\na.jpg," + "x" * 200_000)
    with pytest.raises(UserError, match="line 2: a cell is longer than the limit of 131,072"):
        read_raw(tmp_path / "a.csv")


def test_the_widest_features_fit_on_a_line(tmp_path):
    np.savetxt(tmp_path / "a.txt", -np.ones((1, 100_000)), delimiter=",")
    assert read_features(tmp_path / "a.txt").shape == (1, 100_000)


def npy_header(shape):
    content = io.BytesIO()
    npy.write_array_header_1_0(content, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return content.getvalue()


def hdf5(folder, shape=(BILLIONS, 2), kind=None):
    with h5py.File(folder / "big.h5", "w") as file:
        array = file.create_dataset("big", shape[::-1] if kind else shape, "f4", chunks=True)
        if kind:
            array.attrs["MATLAB_class"] = np.bytes_(kind)
    return folder / "big.h5"


def mat_v5(folder):
    scipy.io.savemat(folder / "big.mat", {"big": np.ones((77, 2))})
    content = (folder / "big.mat").read_bytes()
    (folder / "big.mat").write_bytes(content.replace(struct.pack("ii", 77, 2), struct.pack("ii", BILLIONS, 2)))
    return folder / "big.mat"


def plain_npy(folder):
    (folder / "big.npy").write_bytes(npy_header((BILLIONS, 2)))
    return folder / "big.npy"


def npz(folder):
    with zipfile.ZipFile(folder / "big.npz", "w") as archive:
        archive.writestr("big.npy", npy_header((BILLIONS, 2)))
    return folder / "big.npz"


def sparse_npz(folder):
    scipy.sparse.save_npz(folder / "big.npz", scipy.sparse.coo_array((BILLIONS, 2)))
    return folder / "big.npz"


@pytest.mark.parametrize("role", ["image", "labels", "text_row"])
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (hdf5, TOO_MANY),
        (lambda folder: hdf5(folder, kind="single"), TOO_MANY),
        (lambda folder: hdf5(folder, kind="cell"), "never written"),
        (lambda folder: hdf5(folder, kind="char"), "never written"),
        (lambda folder: hdf5(folder, (90_000_000, 2)), "never written"),
        (mat_v5, TOO_MANY),
        (plain_npy, TOO_MANY),
        (npz, "too small for its shape"),
        (sparse_npz, TOO_MANY),
    ],
)
def test_an_array_that_declares_too_much_is_refused(tmp_path, write, message, role):
    np.savez(tmp_path / "f.npz", image=np.ones((9, 2)), text=np.ones((9, 2)), label=np.ones(9))
    with pytest.raises(UserError, match=f"big.*{message}"):
        import_dataset(tmp_path / "f.npz", tmp_path / "out", **{role: write(tmp_path)})


def test_a_parquet_file_with_too_many_rows_is_refused(tmp_path, monkeypatch):
    pq.write_table(pa.table({"image": [[1.0, 2.0]] * 9, "text": [[1.0, 2.0]] * 9}), tmp_path / "f.parquet")
    monkeypatch.setattr(limits, "MAX_ROWS", 8)
    with pytest.raises(UserError, match="has 9 rows, and the limit is 8"):
        import_dataset(tmp_path / "f.parquet", tmp_path / "out")


def test_an_oversized_array_that_is_not_used_does_no_harm(tmp_path):
    with h5py.File(hdf5(tmp_path), "a") as file:
        file.update(image=np.ones((9, 2)), text=np.ones((9, 2)), label=np.ones(9))
    assert sum(import_dataset(tmp_path, tmp_path / "out").splits.values()) == 9
