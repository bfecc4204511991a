"""Refuses local folders that a cluster's other nodes cannot see, or that vanish with a Ray job."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from csan_dist.runtime.nodes import ask_nodes, live_nodes
from csan_dist.runtime.session import inside_job
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.manifest import MANIFEST

_REMEDY = "Use an s3:// or gs:// URI, or a folder that every node mounts."


def require_persistent(address: Address | Location, what: str = "output", *, also_cwd: bool = False) -> Location:
    """Refuses a place in a Ray job's working directory, which is a temporary copy.

    Args:
        address: The file or folder.
        what: What the message calls it.
        also_cwd: Also refuse a job's current folder and its direct children, which on Kubernetes end with the pod.

    Returns:
        The address as a location.
    """
    location = Location.of(address)
    path = Path(location.path)
    is_temporary = "runtime_resources" in path.parts or (also_cwd and Path.cwd() in (path, path.parent))
    if inside_job() and location.is_local and is_temporary:
        raise UserError(f"The {what} {path} is in the job's working directory, which goes with the job.\n{_REMEDY}")
    return location


@dataclass(frozen=True)
class SharedFiles:
    """The folders that every worker of a run must see."""

    run: Location
    """The run's folder, inside the storage folder."""
    datasets: Sequence[Location]
    """The folder of each dataset."""

    def check_live_nodes(self) -> None:
        """Has each other node look for the files. The run's folder may not exist yet, so a fresh file stands in."""
        import ray

        here = ray.get_runtime_context().get_node_id()
        others = [node for node in live_nodes() if node["NodeID"] != here]
        marker = self.run.parent / f".visible-{uuid.uuid4().hex}"
        paths = self._local_paths(marker)
        if not (others and paths):
            return
        marker.write(b"")
        try:
            for address, missing in ask_nodes(others, partial(_missing, paths)):
                _refuse_missing(address, missing)
        finally:
            marker.delete()

    def check_this_node(self) -> None:
        """Looks for the files from a worker, whose node may have joined after `check_live_nodes`."""
        import ray

        if missing := _missing(self._local_paths(self.run)):
            _refuse_missing(ray.util.get_node_ip_address(), missing)

    def _local_paths(self, in_storage: Location) -> dict[str, str]:
        files = {f"storage {self.run.parent}": in_storage}
        files |= {f"dataset {dataset}": dataset / MANIFEST for dataset in self.datasets}
        return {description: file.path for description, file in files.items() if file.is_local}


def _missing(paths: Mapping[str, str]) -> list[str]:
    return [description for description, path in paths.items() if not Path(path).exists()]


def _refuse_missing(node_address: str, missing: Sequence[str]) -> None:
    if missing:
        raise UserError(f"The node {node_address} cannot see the {missing[0]}.\n{_REMEDY}")
