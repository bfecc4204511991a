"""`csan import` on XMediaNet-shaped pairs, against reading them and writing plain Parquet. It needs 15 GB of disk."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import harness

DIMS = dict(zip(("image", "text"), harness.XMEDIANET_DIMS, strict=True))
PAIRS = 400_000
SLICE_ROWS = 2000


def write_source(folder: Path, kind: str, pairs: int) -> None:
    rng = np.random.default_rng(0)
    labels = np.arange(pairs) % harness.XMEDIANET_CLASSES
    blocks = {name: rng.random((SLICE_ROWS, dim), dtype=np.float32) for name, dim in DIMS.items()}
    starts = range(0, pairs, SLICE_ROWS)
    if kind == "hdf5":
        with h5py.File(folder / "features.h5", "w") as file:
            file["label"] = labels
            for name, block in blocks.items():
                matrix = file.create_dataset(name, (pairs, DIMS[name]), np.float32)
                for start in starts:
                    matrix[start : start + SLICE_ROWS] = block[: pairs - start]
        return
    np.savetxt(folder / "labels.csv", labels, fmt="%d", header="label", comments="")
    for name, block in blocks.items():
        with (folder / f"{name}.npy").open("wb") as stream:
            header = {"descr": "<f4", "fortran_order": False, "shape": (pairs, DIMS[name])}
            np.lib.format.write_array_header_1_0(stream, header)
            for start in starts:
                stream.write(block[: pairs - start].data)


def write_plain_parquet(source: Path, out: Path) -> None:
    """The peer: pyarrow at its fastest (no compression, dictionary or statistics), with no checks and no splits."""
    arrays: Mapping[str, Any]
    if (source / "features.h5").exists():
        arrays = h5py.File(source / "features.h5")
    else:
        arrays = {name: np.load(source / f"{name}.npy", mmap_mode="r") for name in DIMS}
        arrays["label"] = np.loadtxt(source / "labels.csv", dtype=np.int64, skiprows=1)
    schema = pa.schema({**{name: pa.list_(pa.float32(), dim) for name, dim in DIMS.items()}, "label": pa.int64()})
    out.mkdir()
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(out / "plain.parquet", schema, **options) as writer:
        for start in range(0, len(arrays["label"]), SLICE_ROWS):
            rows = slice(start, start + SLICE_ROWS)
            vectors = [pa.FixedSizeListArray.from_arrays(arrays[name][rows].ravel(), dim) for name, dim in DIMS.items()]
            writer.write_table(pa.table([*vectors, pa.array(arrays["label"][rows])], schema=schema))


def main(scratch: Path) -> None:
    harness.print_table(
        f"Importing {PAIRS:,} pairs",
        ["Source", "`csan import`", "Plain Parquet", "Ratio", "Peak GB"],
        (_row(scratch, kind) for kind in ("hdf5", "npy")),
    )


def _row(scratch: Path, kind: str) -> list[str]:
    source, out = scratch / "source", scratch / "out"
    source.mkdir()
    write_source(source, kind, PAIRS)
    os.sync()  # So that no run pays for writing back the one before it.
    peer = harness.median_seconds(lambda: write_plain_parquet(source, out), 1, warm_up=0)
    shutil.rmtree(out)
    os.sync()
    ours, peak = harness.seconds_and_peak("-m", "csan_dist", "import", source, "--out", out)
    for folder in (source, out):
        shutil.rmtree(folder)
    return [kind, f"{ours:.1f} s", f"{peer:.1f} s", f"{ours / peer:.2f}", f"{peak:.2f}"]
