"""Lets the stages of encoding run side by side, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(threads: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    """Like `Executor.map`, which would take all items at once, but only a few items ahead of the caller.

    Args:
        threads: Where the work runs.
        work: Called on each item.
        items: Drawn in the caller's thread.
        ahead: How many items may be under way at once.

    Yields:
        The results, in the items' order.
    """
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(threads.submit(work, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
