"""Spreads independent pieces of work over Ray workers."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import OutOfMemoryError, RayActorError

from csan_dist.runtime.nodes import room_for
from csan_dist.runtime.placement import Placement
from data_loaders.common.errors import UserError, first_line

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_RETRIES = 3
"""Ray's own default for a task whose worker is lost."""
_MAX_STARTING = 100
"""Workers that may wait for a node at once. That is ample demand for an autoscaler, and no burden on Ray."""


def fan_out(
    work: Callable[[Item], Result], items: Sequence[Item], placement: Placement
) -> Generator[tuple[int, Result], None, None]:
    """Calls `work` on each item, on up to `placement.max_workers` worker processes.

    An item whose worker is lost goes to another. A `UserError` or `OSError` from `work` is raised here as it is.
    Closing the generator ends the workers, so wrap it in `contextlib.closing`.

    Args:
        work: Sent once to each worker, which keeps it from item to item, with any state that it has.
        items: Started in this order.
        placement: From `placed`, inside whose block this must run.

    Yields:
        Each item's index and its result, as soon as it is done.
    """
    pool = _Pool(work, items, placement)
    try:
        yield from pool.results()
    finally:
        pool.close()


class FanOutWorker:
    """A worker process. Ray shows this name in process lists and logs."""

    def __init__(self, work: Callable[[Any], Any], placement: Placement) -> None:
        self._work, self._placement = work, placement

    def ready(self) -> tuple[None, None]:
        """Answers as `run` does, once Ray has found a node for this worker and has started it."""
        return None, None

    def run(self, item: Any) -> tuple[Any, Exception | None]:
        """Returns the result, or an error for the user. Ray would wrap a raised one in a traceback."""
        try:
            self._placement.check_worker()
            return self._work(item), None
        except (UserError, OSError) as error:
            return None, error


class _Pool(Generic[Item, Result]):
    """Gives an item only to a worker that has started, so that none waits for a node that may never come.

    Ray's `ActorPool` lacks that. Workers are actors because killing an actor is safe, whereas cancelling a task by
    force just as it finishes aborts the driver.
    """

    def __init__(self, work: Callable[[Item], Result], items: Sequence[Item], placement: Placement) -> None:
        self._work, self._items, self._placement = ray.put(work), items, placement
        resources = placement.resources
        self._worker_class = ray.remote(num_cpus=resources["CPU"], num_gpus=resources.get("GPU", 0))(FanOutWorker)
        # On a shared cluster, the workers that do not fit yet are what makes an autoscaler add nodes.
        room = room_for(resources) if placement.is_private else placement.max_workers
        self._max_workers = min(placement.max_workers, room)
        self._waiting = deque(range(len(items)))
        self._calls: dict[ray.ObjectRef, tuple[Any, int | None]] = {}
        """Each worker's one open call, with the worker and its item's index. A starting worker has no item."""
        self._losses: Counter[int | None] = Counter()
        """Lost workers by the item that they held, or under None if they were lost while starting."""

    def results(self) -> Generator[tuple[int, Result], None, None]:
        while True:
            self._resize()
            if not self._calls:
                return
            (call,), _ = ray.wait(list(self._calls))
            worker, index = self._calls[call]
            try:
                result, error = ray.get(call)
            except (RayActorError, OutOfMemoryError) as loss:
                self._dismiss(call)
                self._retry(index, loss)
                continue
            if error:
                raise error
            self._losses.pop(index, None)
            if self._waiting:
                following = self._waiting.popleft()
                self._calls[worker.run.remote(self._items[following])] = worker, following
                del self._calls[call]
            else:
                self._dismiss(call)
            if index is not None:
                yield index, result

    def close(self) -> None:
        for call in list(self._calls):
            self._dismiss(call)

    def _starting(self) -> list[ray.ObjectRef]:
        return [call for call, (_, index) in self._calls.items() if index is None]

    def _resize(self) -> None:
        """Keeps one starting worker for each waiting item, within the limits."""
        starting = self._starting()
        running = len(self._calls) - len(starting)
        wanted = min(len(self._waiting), self._max_workers - running, _MAX_STARTING)
        for call in starting[wanted:]:
            self._dismiss(call)
        for _ in range(wanted - len(starting)):
            worker = self._worker_class.remote(self._work, self._placement)
            self._calls[worker.ready.remote()] = worker, None

    def _dismiss(self, call: ray.ObjectRef) -> None:
        worker, _ = self._calls.pop(call)
        ray.kill(worker)

    def _retry(self, index: int | None, loss: Exception) -> None:
        self._losses[index] += 1
        # One lost node can take several starting workers with it.
        if self._losses[index] > MAX_RETRIES + (len(self._starting()) if index is None else 0):
            raise UserError(f"A Ray worker was lost {self._losses[index]} times over the same work. Ray says: {loss}")
        logger.warning("A worker was lost, and another takes its place: %s", first_line(loss))
        if index is not None:
            self._waiting.appendleft(index)
