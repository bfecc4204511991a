"""A thread that lives as long as a block."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def in_background(work: Callable[[threading.Event], None], patience: float | None = None) -> Iterator[None]:
    """`work` is told by its event that the block has ended, and then has `patience` seconds to finish."""
    ended = threading.Event()
    thread = threading.Thread(target=work, args=[ended], daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(patience)
