"""Runs one function on a group of Ray Train workers that torch.distributed joins, and restarts them after a fault."""

import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig

from csan_dist.runtime.errors import is_permanent
from csan_dist.runtime.internals import trainer_class
from csan_dist.runtime.placement import Placement
from data_loaders.common.errors import first_line
from data_loaders.common.storage import Location

GroupWork = Callable[[torch.device, int, int], None]
"""Takes a worker's device, its rank, and the number of workers."""

MAX_RESTARTS = 10
"""Enough for a long run on spot machines, while a fault that always comes back still ends the run within minutes."""


def run_on_workers(work: GroupWork, placement: Placement, name: str, ray_files: Location) -> None:
    """Calls `work` on every worker, inside torch's default process group, and waits for all of them.

    After a lost worker or node, `work` is called afresh on a new group. An error that this would only repeat is raised
    here as it is.

    Args:
        work: It must find its own way back to where an earlier call stopped.
        placement: From `placed`, inside whose block this must run.
        name: What Ray's dashboard calls the run.
        ray_files: A folder, visible to all nodes, in which Ray Train may keep its own state.
    """
    fewest, most = placement.min_workers, placement.max_workers
    with tempfile.TemporaryDirectory(prefix="csan-rendezvous-") as rendezvous:
        trainer = trainer_class(placement.has_dashboard)(
            lambda: _work_in_group(work, placement, Path(rendezvous)),
            torch_config=_WorkersJoinThemselves(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=fewest if fewest == most else (fewest, most),
                use_gpu=placement.device == "gpu",
                resources_per_worker=placement.resources,
            ),
            run_config=ray.train.RunConfig(
                # Ray would resume any run of the same name whatever its settings, so each attempt has its own name.
                name=f"{name}-{uuid.uuid4().hex[:8]}",
                storage_filesystem=ray_files.filesystem,
                storage_path=ray_files.path,
                failure_config=ray.train.FailureConfig(max_failures=MAX_RESTARTS),
                logging_config=ray.train.LoggingConfig(log_level="WARNING"),
                callbacks=[_StopOnPermanentError()],
            ),
        )
        try:
            with _keeping_interrupts():
                trainer.fit()
        except ray.train.ControllerError as error:
            raise error.controller_failure from None


def _work_in_group(work: GroupWork, placement: Placement, rendezvous: Path) -> None:
    placement.check_worker()
    torch.set_num_threads(placement.cpus_per_worker)
    context, device = ray.train.get_context(), placement.worker_device()
    rank, size = context.get_world_rank(), context.get_world_size()
    store = _file_store(rendezvous) if placement.is_private else _tcp_store(rank)
    dist.init_process_group(dist.get_default_backend_for_device(device), store=store, rank=rank, world_size=size)
    work(device, rank, size)


def _file_store(folder: Path) -> dist.Store:
    """Workers on one machine meet in a file, because a TCP store listens on every interface and asks for no token."""
    return dist.FileStore(str(folder / broadcast_from_rank_zero(uuid.uuid4().hex)))


def _tcp_store(rank: int) -> dist.Store:
    """The first worker listens on a free port, and tells the others where."""
    if rank > 0:
        return dist.TCPStore(*broadcast_from_rank_zero(None))
    store = dist.TCPStore(ray.util.get_node_ip_address(), 0, is_master=True, wait_for_workers=False)
    broadcast_from_rank_zero((store.host, store.port))
    return store


class _SharedGpusBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs each worker to see the other GPUs of its node.


class _WorkersJoinThemselves(TorchConfig):
    """Leaves the process group to `_work_in_group`.

    Ray's own backend always opens a TCP store, and after a fault it waits 30 s for workers that wait for a lost peer.
    """

    @property
    def backend_cls(self) -> type:
        return _SharedGpusBackend


class _StopOnPermanentError(ray.train.UserCallback):
    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in filter(is_permanent, worker_exceptions.values()):
            # Ray Train restarts after any worker's error, but ends the run after one of its controller.
            raise ray.train.ControllerError(error)
        # This runs in Ray Train's controller, whose printed output reaches the user and whose logging does not.
        fault = first_line(next(iter(worker_exceptions.values())))
        print(f"A worker failed, and the workers restart up to {MAX_RESTARTS} times: {fault}")


@contextmanager
def _keeping_interrupts() -> Iterator[None]:
    """Ray Train takes over Ctrl-C for good, and answers it by exiting with status 0. This undoes both."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
