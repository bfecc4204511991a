"""Runs the loop on Ray Train's workers. Ray restarts them after a fault; the run folder tells them where to go on."""

import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _set_torch_distributed_env_vars, _setup_torch_process_group, _TorchBackend
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.constants import ENV_VARS_TO_PROPAGATE
from ray.train.v2._internal.execution.failure_handling import DefaultFailurePolicy
from ray.train.v2._internal.execution.scaling_policy.elastic import ElasticScalingPolicy
from ray.train.v2._internal.execution.scaling_policy.fixed import FixedScalingPolicy

from csan_dist.runtime.placement import Placement
from csan_dist.runtime.session import environment
from csan_dist.tracking.background import in_background
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.records import Epoch, RunSpec
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import fit, load_data
from data_loaders.common.errors import UserError
from data_loaders.common.storage import is_outage
from data_loaders.datasets.reader import Dataset

MOST_RESTARTS = 10
_FOLLOW_SECONDS = 1.0


def fit_on_ray(
    spec: RunSpec, folder: RunFolder, dataset: Dataset, placement: Placement, on_epoch: Callable[[Epoch], None]
) -> None:
    def work() -> None:
        torch.set_num_threads(placement.cpus_each)
        context = ray.train.get_context()
        group = WorkerGroup(get_device(), context.get_world_rank(), context.get_world_size())
        fit(spec, folder, lambda: load_data(spec, dataset, group))

    with (
        tempfile.TemporaryDirectory(prefix="csan-rendezvous-") as rendezvous,
        folder.ray_files() as bookkeeping,
        _following(folder, on_epoch),
    ):
        # Ray would resume any run of the same name whatever its settings, so each attempt has a name of its own.
        trainer = _Trainer(
            work,
            torch_config=_Config(rendezvous=rendezvous if placement.one_machine else None),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.least if placement.least == placement.most else (placement.least, placement.most),
                use_gpu=placement.uses_gpu,
                resources_per_worker={"CPU": placement.cpus_each} | ({"GPU": 1} if placement.uses_gpu else {}),
            ),
            run_config=ray.train.RunConfig(
                name=f"{folder.location.name}-{uuid.uuid4().hex[:8]}",
                storage_filesystem=bookkeeping.filesystem,
                storage_path=bookkeeping.path,
                failure_config=ray.train.FailureConfig(max_failures=MOST_RESTARTS),
                logging_config=ray.train.LoggingConfig(log_level="WARNING"),
            ),
        )
        trainer.placement = placement
        try:
            with _keeping_interrupts():
                trainer.fit()
        except ray.train.TrainingFailedError as error:
            raise _permanent_cause(error) or error from None


def _permanent_cause(error: Exception) -> Exception | None:
    """A worker's error that a restart would only repeat, such as a diverged loss or a full disk."""
    for failure in getattr(error, "worker_failures", {}).values():
        cause = getattr(failure, "_base_exc", failure)
        if isinstance(cause, UserError) or (
            type(cause).__module__ == "builtins" and isinstance(cause, OSError) and not is_outage(cause)
        ):
            return cause
    return None


class _RestartFaultsOnly(DefaultFailurePolicy):
    def _is_retryable_error(self, error: Exception) -> bool:
        return _permanent_cause(error) is None and super()._is_retryable_error(error)

    def _log_decision(self, decision: Any, error: Exception, count: int, limit: int) -> None:
        if decision.name == "RETRY":
            print(f"Restarting the workers after a fault: {str(error).strip().splitlines()[-1]}")


class _Trainer(TorchTrainer):
    placement: Placement

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        arguments["failure_policy"] = _RestartFaultsOnly(self.run_config.failure_config)
        if self.scaling_config.elasticity_enabled:
            arguments["scaling_policy"] = _LiveNodesOnly(self.scaling_config)
        elif self.placement.one_machine:
            arguments["scaling_policy"] = _NoAutoscaler(self.scaling_config)
        # Each of these starts a process. We use no Ray Data, and without the dashboard the cleaner can only complain.
        unused = (
            (DatasetsCallback,) if self.placement.has_dashboard else (DatasetsCallback, PlacementGroupCleanerCallback)
        )
        arguments["callbacks"] = [call for call in arguments["callbacks"] if not isinstance(call, unused)]
        # The cleaner must be told its cluster. It would look for one, and give up if the machine has several.
        ENV_VARS_TO_PROPAGATE.add("RAY_ADDRESS")
        with environment({"RAY_ADDRESS": ray.get_runtime_context().gcs_address}):
            return super()._initialize_and_run_controller(**arguments)


class _NoAutoscaler(FixedScalingPolicy):
    """A private cluster cannot grow, and asking it to would start a process that all workers wait for."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class _LiveNodesOnly(ElasticScalingPolicy):
    """Ray's count of resources is up to 20 s old. Trusting it after a loss costs a failed start of a minute."""

    def _count_possible_workers(self, reserved: dict[str, Any]) -> int:
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        return int(super()._count_possible_workers({node: held for node, held in reserved.items() if node in alive}))


@dataclass
class _Config(TorchConfig):
    rendezvous: str | None = None
    """A folder in which workers on one machine meet. torch's usual store listens on all interfaces, with no token."""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: _Config) -> None:
        if backend_config.rendezvous is None:
            super().on_start(worker_group, backend_config)
            return
        size = len(worker_group)
        shared = {
            "backend": "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo",
            "world_size": size,
            "init_method": f"file://{backend_config.rendezvous}/{uuid.uuid4().hex}",
            "timeout_s": backend_config.timeout_s,
        }
        worker_group.execute(_set_torch_distributed_env_vars)
        join = worker_group.execute_single_async
        ray.get([join(rank, _setup_torch_process_group, world_rank=rank, **shared) for rank in range(size)])

    def on_shutdown(self, worker_group: Any, backend_config: _Config) -> None:
        # A worker that waits for a lost peer never leaves its group, and Ray would give it 30 s before killing it.
        with environment({"TORCH_PROCESS_GROUP_SHUTDOWN_TIMEOUT_S": "2"}):
            super().on_shutdown(worker_group, backend_config)


@contextmanager
def _keeping_interrupts() -> Iterator[None]:
    """Ray Train takes over Ctrl-C for good, and answers it by exiting with status 0."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


def _following(folder: RunFolder, on_epoch: Callable[[Epoch], None]) -> AbstractContextManager[None]:
    """Report new epochs from the journal. `ray.train.report` would halt all workers for up to two seconds."""

    def follow(ended: threading.Event) -> None:
        last, is_last = 0, False
        while not is_last:
            is_last = ended.wait(_FOLLOW_SECONDS)
            with suppress(OSError):
                for epoch in folder.journal(after=last):
                    last = epoch.epoch
                    on_epoch(epoch)

    return in_background(follow)
