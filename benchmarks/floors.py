"""The least that each kind of work could cost on this machine, in seconds."""

import functools
import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import median_seconds


def products(operations: float) -> float:
    """At the rate of a large float32 product."""
    return operations / _product_rate()


def products_of(work: Callable[[], object]) -> float:
    """The matrix products and convolutions that torch does for the work."""
    with FlopCounterMode(display=False) as counter:
        work()
    return products(counter.get_total_flops())


def ranking(items: int, width: int) -> float:
    """All scores once, and a sort for each query in both directions."""
    scores = np.random.default_rng(0).random((100, items), np.float32)
    return products(2 * items * items * width) + 2 * items / 100 * median_seconds(lambda: np.sort(scores), 3)


def reading(folder: Path) -> float:
    return median_seconds(lambda: [file.read_bytes() for file in folder.iterdir() if file.is_file()], 1)


def hashing(folder: Path) -> float:
    return median_seconds(lambda: [hashlib.sha256(file.read_bytes()) for file in folder.iterdir()], 1)


def copying(file: Path) -> float:
    copy = file.with_suffix(".copy")
    seconds = median_seconds(lambda: shutil.copyfile(file, copy), 1, warm_up=0)
    copy.unlink()
    return seconds


@functools.cache
def importing(statement: str) -> float:
    """A process that only imports these libraries, and collects no garbage."""
    statement = f"import gc; gc.disable(); {statement}; gc.freeze()"
    return median_seconds(lambda: subprocess.run([sys.executable, "-c", statement], check=True), 1)


@functools.cache
def _product_rate() -> float:
    matrix = torch.rand(2048, 2048)
    return 2 * 2048**3 / median_seconds(lambda: matrix @ matrix, 5)
