"""The only module that uses Ray's private names. tests/runtime/test_internals.py names any that Ray has dropped.

Each is here because privacy or a recovery time in docs/cluster.md needs it, and Ray has no public equivalent.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.utils import read_ray_address
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

_IMPORT_TIME_SWITCHES = (
    # While this is on, Ray finds its address through a public DNS address and listens on every interface.
    "ENABLE_RAY_CLUSTER",
    # While this is on, `uv run` makes Ray copy the working folder, data included, into its shared temporary folder.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
)


def started_cluster_address() -> str | None:
    """The address that `ray start` left on this machine, if any.

    For privacy: `ray.init("auto")` would also join any other program's cluster that it finds among the processes.
    """
    return read_ray_address()


@contextmanager
def private_cluster_state() -> Iterator[None]:
    """Makes an imported Ray start its next cluster on loopback, with the token that the environment holds.

    For privacy: Ray reads its switches on import and its token on first use, which may both have happened already.
    """
    before = {name: getattr(ray_constants, name) for name in _IMPORT_TIME_SWITCHES}
    tokens = AuthenticationTokenLoader.instance()
    vars(ray_constants).update(dict.fromkeys(before, False))
    tokens.reset_cache()
    try:
        yield
    finally:
        vars(ray_constants).update(before)
        tokens.reset_cache()


def trainer_class(has_dashboard: bool) -> type:
    """Ray's `TorchTrainer`, changed to recover sooner from faults and to do without the dashboard.

    Args:
        has_dashboard: Whether the cluster runs Ray's dashboard.
    """
    # Importing Ray Train takes seconds, which the other users of this module should not pay.
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2._internal.execution.scaling_policy.elastic import ElasticScalingPolicy

    # For the recovery time after a killed worker: at every restart this starts a process for Ray Data, which we do
    # not use.
    unwanted: tuple[type, ...] = (DatasetsCallback,)
    if not has_dashboard:
        # For privacy: the cleaner fails without the dashboard, a web server that runs any job sent to it. A private
        # cluster leaves that off, and ends with its run, so it has nothing to clean up.
        unwanted += (PlacementGroupCleanerCallback,)

    class LiveNodesPolicy(ElasticScalingPolicy):
        """For the recovery time after a lost node.

        Ray's list of nodes is up to 20 s old, and a restart that counts on a dead node fails only after a minute.
        """

        def _count_possible_workers(self, reserved_resources: dict[str, Any]) -> int:
            alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
            live = {node: resources for node, resources in reserved_resources.items() if node in alive}
            return int(super()._count_possible_workers(live))

    class Trainer(TorchTrainer):
        def _initialize_and_run_controller(self, **arguments: Any) -> Any:
            arguments["callbacks"] = [call for call in arguments["callbacks"] if not isinstance(call, unwanted)]
            if self.scaling_config.elasticity_enabled:
                arguments["scaling_policy"] = LiveNodesPolicy(self.scaling_config)
            return super()._initialize_and_run_controller(**arguments)

    return Trainer
