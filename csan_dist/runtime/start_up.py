"""Shortens the life of a process that is ours alone."""

import atexit
import gc

COLLECT_EVERY = 100_000
"""Importing torch, Ray and MLflow makes millions of lasting objects, which the default of 700 scans again and again."""


def collect_rarely() -> None:
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)  # Nor are they worth a last scan.
