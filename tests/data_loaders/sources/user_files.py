"""Writes one set of rows in each layout that users hold, with none of the project's own code."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

SPLIT_ORDER = ("train", "val", "test", "database")


@dataclass(frozen=True)
class Rows:
    image: np.ndarray
    text: np.ndarray
    label: np.ndarray
    train: int

    def parts(self, train="train", test="test"):
        for word, rows in ((train, slice(self.train)), (test, slice(self.train, None))):
            yield word, self.image[rows], self.text[rows], self.label[rows]

    @property
    def split(self):
        return np.where(np.arange(len(self.label)) < self.train, "train", "test")


def sample_rows() -> Rows:
    rng = np.random.default_rng(0)
    label = rng.permuted(np.tile([1, 2, 3], (5, 4)), axis=1).ravel()
    return Rows(rng.normal(size=(60, 7)).astype(np.float32), rng.random((60, 4), dtype=np.float32), label, train=48)


def read_back(dataset: Path) -> pd.DataFrame:
    """The stored rows, as any Parquet reader sees them."""
    shards = [shard for split in SPLIT_ORDER for shard in sorted(dataset.glob(f"{split}-*.parquet"))]
    return pd.concat(map(pd.read_parquet, shards), ignore_index=True)


def cell(*items):
    array = np.empty((1, len(items)), dtype=object)
    for position, item in enumerate(items):
        array[0, position] = item
    return array


def save_v73(path: Path, variables: dict) -> None:
    """As MATLAB's `save -v7.3`: HDF5 behind a 512-byte header, with every array transposed."""

    def store(group, name, value):
        if scipy.sparse.issparse(value):
            node, columns = group.create_group(name), value.tocsc()
            node.update(data=columns.data, ir=columns.indices.astype("u8"), jc=columns.indptr.astype("u8"))
            node.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(value.shape[0]))
            return node
        if isinstance(value, str):
            kind, data = "char", np.frombuffer(value.encode("utf-16-le"), "<u2")[None]
        elif value.dtype == object:
            pool = file.require_group("#refs#")
            references = [store(pool, f"{name}-{number}", item).ref for number, item in enumerate(value.ravel())]
            kind, data = "cell", np.array(references, dtype=h5py.ref_dtype).reshape(value.shape)
        else:
            kind, data = "double", np.atleast_2d(value).astype(float)
        node = group.create_dataset(name, data=data.T)
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for key, variable in variables.items():
            store(file, key, variable)
    with path.open("r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_hdf5(path: Path, arrays: dict) -> None:
    with h5py.File(path, "w") as file:
        file.update({key: value.astype("S") if value.dtype.kind == "U" else value for key, value in arrays.items()})


def plain(rows: Rows) -> dict:
    return {"image": rows.image, "text": rows.text, "label": rows.label, "split": rows.split}


def two_npy(folder, rows):
    np.save(folder / "image.npy", rows.image)
    np.save(folder / "text_features.npy", np.asfortranarray(rows.text))
    pd.DataFrame({"Class": rows.label, "Split": rows.split}).to_csv(folder / "meta.csv", index=False)


def file_per_split(folder, rows):
    for word, image, text, label in rows.parts():
        np.savez_compressed(folder / f"clip_{word}.npz", image=np.asfortranarray(image), text=text, label=label)


def six_files(folder, rows):
    for word, image, text, label in rows.parts():
        for key, value in {f"{word}_img": image, f"{word}_txt": text, f"{word}_img_lab": label[:, None]}.items():
            scipy.io.savemat(folder / f"{key}.mat", {key: value})


def xmedianet_cells(rows):
    other = np.ones((5, 3))
    variables = {}
    for word, image, text, label in rows.parts():
        variables[word] = cell(image, text, other, other, other)
        variables[f"{word}_labels"] = cell(label[None], label[None], *[np.ones((1, 5))] * 3)
    return variables


def xmedianet_hdf5(folder, rows):
    arrays = {}
    for word, image, text, label in rows.parts():
        arrays |= {f"{word}_imgs_deep": image, f"{word}_text": text}
        arrays |= {f"{word}_imgs_labels": label, f"{word}_texts_labels": label}
    save_hdf5(folder / "deep_doc2vec_data.h5py", arrays)


def xmedianet_text(folder, rows):
    for word, image, text, label in rows.parts():
        for view, features in (("img", image), ("txt", text)):
            np.savetxt(folder / f"{view}_{word}_fea.txt", features, fmt="%.9g")
            lines = [f"{word}/{row}.{view} {number}\n" for row, number in enumerate(label)]
            (folder / f"{view}_{word}_list.txt").write_text("".join(lines))


def short_keys(rows, image="I_{}", text="T_{}", labels=()):
    variables = {}
    for word, images, texts, label in rows.parts("tr", "te"):
        variables |= {image.format(word): images, text.format(word): texts}
        variables |= {key.format(word): label[:, None].astype(float) for key in labels}
    return variables


def xmedia(rows):
    return short_keys(rows, "I_{}_CNN", "T_{}_BOW", ["{}ImgCat", "{}TxtCat"])


def wikipedia_lists(folder, rows):
    scipy.io.savemat(folder / "raw_features.mat", short_keys(rows))
    for word, _, _, label in rows.parts():
        lines = [f"{word}-text{row}\timage{row}\t{number}\n" for row, number in enumerate(label)]
        (folder / f"{word}set_txt_img_cat.list").write_text("".join(lines))


MAT_LAYOUTS: dict[str, Callable[[Rows], dict]] = {
    "xmedianet-cells": xmedianet_cells,
    "xmedianet-one-file": lambda rows: short_keys(rows) | {"I_labs": rows.label, "T_labs": rows.label},
    "xmedia": xmedia,
    "wikipedia": lambda rows: short_keys(rows, labels=["L_{}"]),
    "multi-view": lambda rows: {"X": cell(rows.image, rows.text, rows.text * 2).T, "gt": rows.label[:, None]},
    "multi-view-by-column": lambda rows: {"X": cell(rows.image.T, rows.text.T), "Y": rows.label},
}

WRITERS: dict[str, Callable[[Path, Rows], object]] = {
    "npz": lambda folder, rows: np.savez(folder / "any.npz", **plain(rows)),
    "hdf5": lambda folder, rows: save_hdf5(folder / "any.h5", plain(rows)),
    "parquet": lambda folder, rows: pd.DataFrame({key: list(value) for key, value in plain(rows).items()}).to_parquet(
        folder / "any.parquet"
    ),
    "two-npy": two_npy,
    "file-per-split": file_per_split,
    "six-files": six_files,
    "xmedianet-hdf5": xmedianet_hdf5,
    "xmedianet-text": xmedianet_text,
    "wikipedia-lists": wikipedia_lists,
    **{
        f"{name}-{version}": lambda folder, rows, save=save, layout=layout: save(folder / "any.mat", layout(rows))
        for name, layout in MAT_LAYOUTS.items()
        for version, save in (("v5", scipy.io.savemat), ("v7.3", save_v73))
    },
}
