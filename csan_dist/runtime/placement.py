"""Checks that a Ray cluster can hold a run, before any of it starts, and says what each worker gets."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from csan_dist.runtime.session import inside_job, is_private, ray_session
from data_loaders.common.errors import UserError, whole_number
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.manifest import MANIFEST
from data_loaders.datasets.reader import Dataset

MOST_WORKERS = 10_000
_SHARED = "Use an s3:// or gs:// URI, or a folder that every node mounts."


@dataclass(frozen=True)
class Placement:
    least: int
    most: int
    uses_gpu: bool
    cpus_each: int
    one_machine: bool
    devices: int
    """The most GPUs, or else CPUs, that the cluster can have."""
    has_dashboard: bool


def require_persistent(address: Address | Location, what: str = "output", *, also_cwd: bool = False) -> Location:
    """Refuses a place in a Ray job's working directory, which is a temporary copy; or with `also_cwd` a pod's."""
    location = Location.of(address)
    path = Path(location.path)
    is_passing = "runtime_resources" in path.parts or (also_cwd and Path.cwd() in (path, path.parent))
    if inside_job() and location.is_local and is_passing:
        raise UserError(f"The {what} {path} is in the job's working directory, which goes with the job.\n{_SHARED}")
    return location


@contextmanager
def placed(
    workers: tuple[int, int], storage: Location, *datasets: Dataset, dashboard: bool = False
) -> Iterator[Placement]:
    """Connect to Ray, and refuse a request that it can never meet or folders that its nodes cannot see."""
    least, most = workers
    with ray_session(dashboard=dashboard):
        capacity = cluster_capacity()
        device = "GPU" if capacity.get("GPU") else "CPU"
        _refuse_beyond(capacity, least, device)
        if not is_private():
            refuse_unshared(storage, datasets)
        # A private cluster is this run's alone, so its workers share out all the cores.
        cpus_each = max(1, int(capacity["CPU"]) // most) if is_private() else 1
        yield Placement(
            least, most, device == "GPU", cpus_each, is_private(), int(capacity[device]), dashboard or not is_private()
        )


@contextmanager
def cpu_workers(count: int) -> Iterator[int]:
    """Connect to Ray, for work that needs a CPU for each worker and no storage."""
    count = whole_number("--workers", count, 1, MOST_WORKERS)
    with ray_session():
        _refuse_beyond(cluster_capacity(), count, "CPU")
        yield count


def _refuse_beyond(capacity: dict[str, float], workers: int, device: str) -> None:
    if workers > capacity[device]:
        hint = (
            "" if is_private() else "\nIf it scales up on demand, give a range that starts lower, or add nodes first."
        )
        raise UserError(
            f"{workers} workers need {workers} {device}s, but the cluster has at most {capacity[device]:.0f}.{hint}"
        )


def cluster_capacity() -> dict[str, float]:
    """The cluster's resources now, or at its largest if it can scale up."""
    import ray

    now, largest = ray.cluster_resources(), ray._private.state.state.get_max_resources_from_cluster_config() or {}
    return {resource: max(now.get(resource, 0), largest.get(resource, 0)) for resource in ("CPU", "GPU")}


def refuse_unshared(storage: Location, datasets: Sequence[Dataset]) -> None:
    """Have each other node look for a fresh file in local storage, and for local datasets."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    marker = storage / f".visible-{uuid.uuid4().hex}"
    files = {f"storage {storage}": marker} | {f"dataset {d.location}": d.location / MANIFEST for d in datasets}
    paths = {what: file.path for what, file in files.items() if file.is_local}
    if not (others and paths):
        return
    unseen = ray.remote(num_cpus=0)(lambda: [what for what, path in paths.items() if not Path(path).exists()])
    marker.write(b"")
    try:
        looks = [unseen.options(label_selector={"ray.io/node-id": node["NodeID"]}).remote() for node in others]
        for node, missing in zip(others, ray.get(looks), strict=True):
            if missing:
                raise UserError(f"The node {node['NodeManagerAddress']} cannot see the {missing[0]}.\n{_SHARED}")
    finally:
        marker.delete()
