"""Runs the training loop on Ray workers. After a fault they restart, and resume from the run's folder."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import torch

from csan_dist.runtime.distributed import run_on_workers
from csan_dist.runtime.placement import Placement
from csan_dist.tracking.background import in_background
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import fit, load_data
from csan_dist.training.records import Epoch, RunSpec, TrainingFolder
from data_loaders.datasets.reader import Dataset

_JOURNAL_POLL_SECONDS = 1.0
"""As often as the command prints progress."""


def fit_on_ray(
    spec: RunSpec, folder: TrainingFolder, dataset: Dataset, placement: Placement, on_epoch: Callable[[Epoch], None]
) -> None:
    """Does what `fit` does, on a group of Ray workers.

    Args:
        spec: What to train.
        folder: Where the first worker records the run.
        dataset: The data, of which each worker reads its own part.
        placement: From `placed`, inside whose block this must run.
        on_epoch: Called in a thread of this process with each finished epoch.
    """

    def work(device: torch.device, rank: int, size: int) -> None:
        fit(spec, folder, lambda: load_data(spec, dataset, WorkerGroup(device, rank, size)))

    with folder.ray_files() as ray_files, _following_journal(folder, on_epoch):
        run_on_workers(work, placement, folder.location.name, ray_files)


def _following_journal(folder: TrainingFolder, on_epoch: Callable[[Epoch], None]) -> AbstractContextManager[None]:
    """Reports new epochs from the journal, because `ray.train.report` would halt all workers for up to 2 s."""

    def follow(ended: threading.Event) -> None:
        last, is_last = 0, False
        while not is_last:
            is_last = ended.wait(_JOURNAL_POLL_SECONDS)
            with suppress(OSError):
                for epoch in folder.journal(after=last):
                    last = epoch.epoch
                    on_epoch(epoch)

    return in_background(follow)
