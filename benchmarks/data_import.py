"""Time and peak memory of `csan import` on XMediaNet-shaped pairs, against reading them and writing plain Parquet.

    python -m benchmarks.data_import SCRATCH_FOLDER [--pairs 400000]

At full size it needs 15 GB in the folder, and removes what it wrote. The values are random: only their shape matters.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DIMS = {"image": 4096, "text": 300}
CLASSES = 200
SLICE_ROWS = 2000


def write_source(folder: Path, kind: str, pairs: int) -> None:
    rng = np.random.default_rng(0)
    labels = np.arange(pairs) % CLASSES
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


def measure(arguments: list[str], out: Path) -> dict[str, float]:
    """Of a fresh process, start-up included."""
    os.sync()  # So that no run pays for writing back the one before it.
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    shutil.rmtree(out)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_gb": peak_bytes / 1e9}


def compare(scratch: Path, kind: str, pairs: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        source, out = Path(folder, "source"), Path(folder, "out")
        source.mkdir()
        write_source(source, kind, pairs)
        peer = measure(["-m", "benchmarks.data_import", folder, "--peer"], out)
        ours = measure(["-m", "csan_dist", "import", str(source), "--out", str(out)], out)
    ratios = {f"{name}_ratio": ours[name] / peer[name] for name in ("seconds", "cpu_seconds")}
    return {"source": kind, "pairs": pairs, "csan": ours, "plain_parquet": peer, **ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--pairs", type=int, default=400_000)
    parser.add_argument("--sources", nargs="+", choices=["hdf5", "npy"], default=["hdf5", "npy"])
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        write_plain_parquet(arguments.scratch / "source", arguments.scratch / "out")
        return
    for kind in arguments.sources:
        print(json.dumps(compare(arguments.scratch, kind, arguments.pairs)), flush=True)


if __name__ == "__main__":
    main()
