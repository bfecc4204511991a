"""One Tune trial: an ordinary run, in a folder of its own, that never opens the test split."""

import queue
import time
from collections.abc import Callable
from threading import Thread
from typing import Any

import torch
from ray import tune

from csan_dist.runtime.placement import Placement
from csan_dist.training.data import DataNeeds, WorkerData
from csan_dist.training.errors import OutOfMemory, Untrainable
from csan_dist.training.finishing import finish
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import data_needs, fit, load_data
from csan_dist.training.memory import limit_gpu_memory, naming_exhaustion
from csan_dist.training.records import Epoch, RunOutcome, RunSpec, TrainingFolder
from data_loaders.common.errors import UserError
from data_loaders.common.storage import retry_on_outage
from data_loaders.datasets.reader import Dataset

TRIAL_NAME = "name"
"""The key in a trial's `config` that names its folder. The other keys are the values that it tries."""
METRIC = "val_score"
"""The key under which a trial reports its best validation score so far."""
PROGRESS = "percent"
"""The key under which it reports the share of its epochs that it has run."""
FATAL_ERROR = "fatal_error"
"""The key under which it reports what would stop every trial alike, such as a full disk."""
CROWDED_OUT = "crowded_out"
"""The key under which it reports that it ran out of memory on a GPU that it shares."""

_loaded: dict[tuple[str, DataNeeds], WorkerData] = {}


def progress_of(epoch: Epoch, spec: RunSpec) -> float:
    """The percentage of its epochs that a run has finished with this one."""
    return 100 * epoch.epoch / spec.settings["epochs"]


def run_trial(config: dict[str, Any], campaign: TrainingFolder, dataset: Dataset, placement: Placement) -> None:
    """The function that Ray Tune calls for each trial.

    Args:
        config: From `CampaignSearch.suggest`, which has already written the same values to the trial's folder.
        campaign: The campaign's folder.
        dataset: The data to train on.
        placement: The trial's workers. A single one is this process.
    """
    try:
        placement.check_worker()
        _train(campaign.child(config[TRIAL_NAME]), dataset, placement)
    except (UserError, OSError) as error:
        tune.report({FATAL_ERROR: str(error)})


def _train(folder: TrainingFolder, dataset: Dataset, placement: Placement) -> None:
    spec, best = folder.spec(), 0.0

    def report(epoch: Epoch) -> None:
        nonlocal best
        best = max(best, epoch.val_score)
        tune.report({METRIC: best, PROGRESS: progress_of(epoch, spec)})  # Raises SystemExit once Tune stops the trial.

    try:
        if placement.max_workers == 1:
            torch.set_num_threads(placement.cpus_per_worker)
            with naming_exhaustion():  # On a full GPU, even CUDA's start fails.
                device = placement.worker_device()
                allowed_bytes = limit_gpu_memory(device, placement.gpus_per_worker)
            fit(spec, folder, lambda: _reused_data(spec, dataset, device, allowed_bytes), report)
        else:
            device = torch.device("cpu")  # A trial that only waits for its workers holds no GPU.
            _fit_on_workers(spec, folder, dataset, placement, report)
        retry_on_outage(lambda: finish(folder, dataset, device, is_trial=True))
    except Untrainable as error:
        if isinstance(error, OutOfMemory) and placement.shares_gpu:
            tune.report({CROWDED_OUT: True})
        else:
            folder.set_outcome(RunOutcome(status="FAILED", time=time.time(), error=str(error)))


def _reused_data(spec: RunSpec, dataset: Dataset, device: torch.device, allowed_bytes: int | None) -> WorkerData:
    """Tune keeps an actor for trial after trial, and the actor keeps the data."""
    key = (spec.fingerprint, data_needs(spec))
    if key not in _loaded:
        _loaded.clear()
        # As on a GPU of its own, the rows stay on the device if they leave half of the memory for the model.
        resident_bytes = None if allowed_bytes is None else allowed_bytes // 2
        _loaded[key] = load_data(spec, dataset, WorkerGroup(device), resident_bytes)
    return _loaded[key]


def _fit_on_workers(
    spec: RunSpec, folder: TrainingFolder, dataset: Dataset, placement: Placement, report: Callable[[Epoch], None]
) -> None:
    """Tune can stop only the thread that reports, so another waits for Ray Train. Its workers end with the actor."""
    from csan_dist.training.on_ray import fit_on_ray

    events: queue.SimpleQueue[Epoch | BaseException | None] = queue.SimpleQueue()

    def wait_for_workers() -> None:
        try:
            fit_on_ray(spec, folder, dataset, placement, events.put)
            events.put(None)
        except BaseException as error:
            events.put(error)

    Thread(target=wait_for_workers, daemon=True).start()
    for event in iter(events.get, None):
        if isinstance(event, BaseException):
            raise event
        report(event)
