"""What the nodes of the connected cluster have and can see, and how to get more of them."""

import logging
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from data_loaders.common.errors import UserError, whole_number

logger = logging.getLogger(__name__)

Resources = Mapping[str, float]
"""What one worker reserves, by Ray's names, such as `{"CPU": 1, "GPU": 0.5}`."""
Node = Mapping[str, Any]
"""An entry of `ray.nodes()`."""
Answer = TypeVar("Answer")

WAIT_VARIABLE = "CSAN_NODE_WAIT_SECONDS"
DEFAULT_WAIT_SECONDS = 20 * 60
"""Long enough for a cloud to boot a GPU machine and pull an image of several gigabytes."""
_MAX_WAIT_SECONDS = 7 * 24 * 3600
_POLL_SECONDS = 0.5
_RESOURCE_DECIMALS = 4
"""Ray's own precision for fractions of a resource."""


def live_nodes() -> list[Node]:
    """The nodes that are part of the cluster now."""
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def room_for(resources: Resources) -> int:
    """Counts the workers that the live nodes can hold, whatever else runs on them.

    Args:
        resources: What each worker needs, all on one node.

    Returns:
        The number of such workers.
    """
    return sum(_room_on(node, resources) for node in live_nodes())


def _room_on(node: Node, resources: Resources) -> int:
    def fitting(name: str, amount: float) -> int:
        total = node["Resources"].get(name, 0)
        # A share of a GPU cannot be put together from what is left of two.
        return int(total) * _whole(1 / amount) if name == "GPU" and amount < 1 else _whole(total / amount)

    return min(fitting(name, amount) for name, amount in resources.items())


def _whole(count: float) -> int:
    return math.floor(round(count, _RESOURCE_DECIMALS))


def cpus_beside(gpus: float) -> int:
    """Counts the CPUs that go with some GPUs, where each node's CPUs are dealt evenly among its GPUs.

    Args:
        gpus: A number of GPUs, or a share of one.

    Returns:
        The count on the live node with the fewest CPUs to a GPU, so that it fits on all. It is at least 1.
    """
    nodes = [node["Resources"] for node in live_nodes() if node["Resources"].get("GPU")]
    return max(1, min((_whole(node.get("CPU", 0) * gpus / node["GPU"]) for node in nodes), default=1))


def wait_for_room(resources: Resources, workers: int) -> None:
    """Asks the cluster's autoscaler for nodes, and waits until the cluster can hold the workers.

    Args:
        resources: What each worker needs.
        workers: How many must fit.
    """
    from ray.util import placement_group, remove_placement_group

    if room_for(resources) >= workers:
        return
    limit = whole_number(WAIT_VARIABLE, os.environ.get(WAIT_VARIABLE, DEFAULT_WAIT_SECONDS), 0, _MAX_WAIT_SECONDS)
    wanted = f"{workers} {'GPU' if 'GPU' in resources else 'CPU'} worker{'s' * (workers > 1)}"
    logger.info("Waiting up to %d s for the cluster to add nodes for %s", limit, wanted)
    deadline = time.monotonic() + limit
    # Autoscalers add nodes for a pending placement group. Ray's `request_resources` would do so too, but it replaces
    # the requests of other jobs, and it keeps the nodes running for good if this process is killed.
    request = placement_group([dict(resources)] * workers)
    try:
        while (room := room_for(resources)) < workers:
            if time.monotonic() > deadline:
                raise UserError(
                    f"After {limit} s the cluster has room for only {room} of {wanted}.\n"
                    f"Check its autoscaler and its limits, ask for fewer workers, or raise {WAIT_VARIABLE}."
                )
            time.sleep(_POLL_SECONDS)
    finally:
        remove_placement_group(request)


def ask_nodes(nodes: Sequence[Node], question: Callable[[], Answer]) -> list[tuple[str, Answer]]:
    """Calls a function once on each node, even on one whose CPUs and GPUs are all taken.

    Args:
        nodes: The nodes to ask.
        question: The function.

    Returns:
        Each node's address with its answer. A node that has left the cluster meanwhile is left out.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    remote = ray.remote(num_cpus=0)(lambda: question())
    pinned = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    calls = [remote.options(scheduling_strategy=strategy).remote() for strategy in pinned]
    answers = []
    for node, call in zip(nodes, calls, strict=True):
        with suppress(ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):
            answers.append((node["NodeManagerAddress"], ray.get(call)))
    return answers
