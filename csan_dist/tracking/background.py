"""A thread that lives as long as a block."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def in_background(work: Callable[[threading.Event], None], patience: float | None = None) -> Iterator[None]:
    """Runs a function in a thread while the block runs.

    Args:
        work: The function. It is given an event, which is set when the block ends.
        patience: The most seconds to wait for it after that. With None there is no limit.
    """
    ended = threading.Event()
    thread = threading.Thread(target=work, args=[ended], daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(patience)
