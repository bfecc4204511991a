"""Chooses between a cluster's GPUs and CPUs, and checks that it can hold a run before any of it starts."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from csan_dist.runtime import devices
from csan_dist.runtime.devices import Device
from csan_dist.runtime.nodes import Resources, ask_nodes, cpus_beside, live_nodes, room_for, wait_for_room
from csan_dist.runtime.session import is_private, ray_session
from csan_dist.runtime.shared_files import SharedFiles
from data_loaders.common.errors import UserError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

MOST_WORKERS = 10_000
"""The limit of `--workers` for independent work, far above the size of any Ray cluster that it is meant for."""

_GPU_WORKER: Resources = {"CPU": 1, "GPU": 1}
_CPUS_TO_FEED_TRAINING = 4
"""One each to launch kernels, to run the backward pass, to read rows ahead, and to write checkpoints."""


@dataclass(frozen=True)
class Placement:
    """How many workers a run has, and what each of them gets."""

    min_workers: int
    """The cluster had room for this many when the run began."""
    max_workers: int
    """More than `min_workers` if the run can use further workers as room for them appears."""
    device: Literal["cpu", "gpu"]
    """What the workers compute on."""
    is_private: bool
    """Whether the cluster is this process's own: one machine, which cannot grow."""
    has_dashboard: bool
    """Whether the cluster runs Ray's dashboard, as a shared one is taken to do."""
    files: SharedFiles | None = None
    """What each worker must be able to see."""
    cpus_per_worker: int = 1
    """Each worker reserves this many CPUs."""
    gpus_per_worker: float = 1
    """Each worker reserves this share of a GPU, if the device is "gpu"."""

    @property
    def resources(self) -> dict[str, float]:
        """What each worker reserves, by Ray's names."""
        return {"CPU": self.cpus_per_worker} | ({"GPU": self.gpus_per_worker} if self.device == "gpu" else {})

    def sharing_all_cpus(self) -> Placement:
        """The same placement with as many CPUs for each worker as still leaves room for all of them.

        On a shared cluster, a GPU's worker leaves the CPUs that go with the other GPUs, which would else stand idle.
        """
        if self.device == "gpu" and not self.is_private:
            return replace(self, cpus_per_worker=cpus_beside(self.gpus_per_worker))
        cpus = self.cpus_per_worker
        while room_for(self.resources | {"CPU": cpus + 1}) >= self.max_workers:
            cpus += 1
        return replace(self, cpus_per_worker=cpus)

    def with_gpu_share(self, share: float) -> Placement:
        """The same placement with this share of a GPU for each worker, and the CPUs to feed it. CPU workers stay."""
        if self.device == "cpu":
            return self
        return replace(self, gpus_per_worker=share, cpus_per_worker=min(cpus_beside(share), _CPUS_TO_FEED_TRAINING))

    @property
    def shares_gpu(self) -> bool:
        """Whether a worker may have neighbours on its GPU."""
        return self.device == "gpu" and self.gpus_per_worker < 1

    def worker_device(self) -> torch.device:
        """The torch device of the worker that calls this."""
        return devices.local_device(self.device)

    def check_worker(self) -> None:
        """Refuses to work on a node that cannot see the run's files. Each worker calls this before it begins."""
        if self.files:
            self.files.check_this_node()


@contextmanager
def placed(
    workers: tuple[int, int],
    device: Device,
    files: SharedFiles | None = None,
    *,
    cpu_only: bool = False,
    dashboard: bool = False,
) -> Iterator[Placement]:
    """Connects to Ray for the length of the block, and settles where the workers go.

    Args:
        workers: The fewest workers that the run needs, and the most that it can use.
        device: "auto" chooses among the nodes that are there. "gpu" and "cpu" also ask a shared cluster for the
            nodes that it lacks, and wait for them.
        files: What every node must be able to see.
        cpu_only: Whether the work has no GPU path, so that "auto" takes CPUs.
        dashboard: Whether a private cluster needs Ray's dashboard.

    Yields:
        The placement. A request that cannot be met raises `UserError` instead.
    """
    min_workers, max_workers = workers
    with ray_session(dashboard=dashboard):
        chosen, reason = _choose(device, min_workers, cpu_only)
        placement = Placement(min_workers, max_workers, chosen, is_private(), dashboard or not is_private(), files)
        if device != "auto" and not placement.is_private:
            wait_for_room(placement.resources, min_workers)
        if device == "gpu" and (problem := _gpu_problem()):
            raise UserError(f"--device gpu was asked for, but {problem}.")
        _refuse_too_many(placement)
        if files:
            files.check_live_nodes()
        logger.info("Using %ss: %s", chosen.upper(), reason)
        yield placement.with_gpu_share(1)


def _choose(device: Device, workers: int, cpu_only: bool) -> tuple[Literal["cpu", "gpu"], str]:
    """The kind of device to use, and why."""
    if device != "auto":
        return device, f"--device {device} was given"
    if cpu_only:
        return "cpu", "this work has no GPU path"
    gpus = room_for(_GPU_WORKER)
    if gpus < workers:
        shortage = f"{workers} workers need {workers} GPUs, and Ray has {gpus}" if gpus else "Ray has no GPU"
        return "cpu", shortage if is_private() else f"{shortage}. --device gpu asks the cluster for GPU nodes"
    if problem := _gpu_problem():
        return "cpu", problem
    return "gpu", f"torch can use the {gpus} that Ray has"


def _gpu_problem() -> str | None:
    """Why torch cannot use the cluster's GPUs, if so. The nodes answer for themselves, as the driver may have none."""
    if is_private():
        return None if devices.can_use_gpu() else "torch finds no CUDA GPU on this machine"
    with_gpus = [node for node in live_nodes() if node["Resources"].get("GPU")]
    unusable = [address for address, can_use in ask_nodes(with_gpus, devices.can_use_gpu) if not can_use]
    return f"torch finds no CUDA GPU on the node {unusable[0]}" if unusable else None


def _refuse_too_many(placement: Placement) -> None:
    workers, room, kind = placement.min_workers, room_for(placement.resources), placement.device.upper()
    if workers > room:
        need = f"{workers} workers need {workers} {kind}s" if workers > 1 else f"A worker needs a {kind}"
        hint = "" if placement.is_private else "\nIf it can grow, --device gpu or --device cpu waits for more nodes."
        raise UserError(f"{need}, but the cluster has at most {room}.{hint}")
