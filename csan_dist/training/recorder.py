"""Writes a run's journal, checkpoints and model behind the training, so that slow storage does not stall it."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from csan_dist.models.saved import RetrievalModel
from csan_dist.training.checkpoints import Checkpoint
from csan_dist.training.records import Epoch, TrainingFolder
from data_loaders.common.errors import UserError
from data_loaders.common.storage import retry_on_outage

_MOST_TIME_ON_CHECKPOINTS = 0.04


class Recorder:
    """Writes happen in order and stop at the first failure, so no checkpoint is ever ahead of the journal."""

    def __init__(self, folder: TrainingFolder, resumed_from: int) -> None:
        self._folder = folder
        self._writer = ThreadPoolExecutor(1)
        self._pending: deque[Future[None]] = deque()
        self._failed = False
        try:
            self._interval = float(os.environ.get("CSAN_CHECKPOINT_SECONDS") or 30)
        except ValueError:
            raise UserError("CSAN_CHECKPOINT_SECONDS must be a number.") from None
        self._checkpoint_due = time.monotonic() + self._interval
        self._write(lambda: folder.rewind(resumed_from))

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.shutdown()

    def record(self, epoch: Epoch, checkpoint: Callable[[], Checkpoint]) -> None:
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()
        self._write(lambda: self._folder.append(epoch))
        if time.monotonic() >= self._checkpoint_due:
            self._checkpoint_due = float("inf")
            began, snapshot = time.monotonic(), checkpoint()
            copying = time.monotonic() - began
            self._write(lambda: self._save(snapshot, copying))

    def finish(self, model: RetrievalModel) -> None:
        def save() -> None:
            if not self._folder.has_model():
                self._folder.model.delete()  # On an object store, an upload that was cut short leaves parts.
                model.save(self._folder.model)

        self._write(save)
        for write in self._pending:
            write.result()

    def _save(self, checkpoint: Checkpoint, copying: float) -> None:
        began = time.monotonic()
        checkpoint.save(self._folder.checkpoints)
        cost = copying + time.monotonic() - began
        # A large model is saved less often; a slow upload, which training does not wait for, within reason.
        wait = min(cost / _MOST_TIME_ON_CHECKPOINTS, 10 * self._interval)
        self._checkpoint_due = time.monotonic() + max(self._interval, wait)

    def _write(self, action: Callable[[], None]) -> None:
        def attempt() -> None:
            if not self._failed:
                self._failed = True
                retry_on_outage(action)
                self._failed = False

        self._pending.append(self._writer.submit(attempt))
