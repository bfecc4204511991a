"""Speeds up the start and the exit of the command and of its Ray workers."""

import atexit
import gc

COLLECT_EVERY = 100_000
"""Allocations between garbage collections. Importing torch, Ray and MLflow creates millions of long-lived objects,
which Python's default of 700 would scan again and again."""


def collect_rarely() -> None:
    """Makes garbage collection rarer for the whole process, so call it only in a process that runs nothing else."""
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)  # This skips the last collection, at exit.
