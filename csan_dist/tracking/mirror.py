"""Copies a run folder into MLflow. Any pass can fail or be repeated, and each run, step and version arrives once."""

from __future__ import annotations

import itertools
import logging
import re
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from csan_dist.tracking.background import in_background
from csan_dist.tracking.folder import BEST_CONFIG, RunFolder
from csan_dist.tracking.records import Epoch, Mirrored, Outcome, Spec
from csan_dist.tracking.store import Store
from data_loaders.common.errors import first_line
from data_loaders.common.storage import Location

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Run

logger = logging.getLogger(__name__)

_UID_TAG = "csan.uid"
_EPOCHS_PER_REQUEST = 40  # A request takes at most 1,000 metrics, and an epoch must not span two.
_SECONDS_BETWEEN_PASSES = 5.0
_LAST_PASS_SECONDS = 600.0
_LAST_TRIES = 3


class Mirror:
    def __init__(self, folder: RunFolder, store: Store, parent: Run | None = None) -> None:
        self._folder, self._store, self._parent = folder, store, parent
        self._children: dict[RunFolder, Mirror] = {}
        self._run: Run | None = None
        self._last_epoch = 0

    @property
    def has_arrived(self) -> bool:
        return self._run is not None

    def is_current(self) -> bool:
        mirrored, outcome = self._folder.mirrored(), self._folder.outcome()
        return bool(
            mirrored and outcome and (mirrored.tracking_uri, mirrored.outcome_time) == (str(self._store), outcome.time)
        )

    def push(self) -> None:
        """Send all that MLflow lacks."""
        if self.is_current():
            return
        # The outcome is read first: it is written last, so the journal read after it is complete.
        spec, outcome = self._folder.spec(), self._folder.outcome()
        with self._store.turn():
            client = self._store.client()
            if (run := self._run or self._open_run(client, spec)) is None:
                return
            epochs = self._folder.journal(after=self._last_epoch)
            for start in range(0, len(epochs), _EPOCHS_PER_REQUEST):
                some = epochs[start : start + _EPOCHS_PER_REQUEST]
                client.log_batch(run.info.run_id, [metric for epoch in some for metric in _epoch_metrics(epoch)])
                self._last_epoch = some[-1].epoch
        for child in self._folder.children():
            self._children.setdefault(child, Mirror(child, self._store, run)).push()
        if outcome:
            with self._store.turn():
                self._close_run(client, run, spec, outcome)

    def _open_run(self, client: MlflowClient, spec: Spec) -> Run | None:
        """None if the user has deleted the finished run there."""
        from mlflow.entities import Param, ViewType

        tags = {_UID_TAG: spec.uid, "csan.folder": str(self._folder.location)}
        if self._parent:
            tags["mlflow.parentRunId"], experiments = self._parent.info.run_id, [self._parent.info.experiment_id]
        else:
            experiments = list(_experiment_ids(client, spec.experiment, self._store))
        found = client.search_runs(experiments, f"tags.`{_UID_TAG}` = '{spec.uid}'", ViewType.ALL)
        run = next((run for run in found if run.info.lifecycle_stage == "active"), None)
        if run is None:
            if any(deleted.info.status == "FINISHED" for deleted in found):
                return None
            run = client.create_run(experiments[-1], int(spec.started * 1000), tags, self._folder.location.name)
        client.log_batch(
            run.info.run_id, params=[Param(key, str(value)[:6000]) for key, value in spec.params().items()]
        )
        if run.info.status != "RUNNING":
            client.update_run(run.info.run_id, status="RUNNING")
        self._last_epoch = max(
            (point.step for point in client.get_metric_history(run.info.run_id, "val_map")), default=0
        )
        self._folder.set_mirrored(Mirrored(tracking_uri=str(self._store), run_id=run.info.run_id))
        self._run = run
        return run

    def _close_run(self, client: MlflowClient, run: Run, spec: Spec, outcome: Outcome) -> None:
        run_id, model_uri = run.info.run_id, None
        if outcome.val and outcome.best_epoch:
            numbers = {f"best_val_{name}": value for name, value in outcome.val.headline().items()}
            headline = {"val_map": outcome.val.map}
            if outcome.test:
                numbers |= {f"test_{name}": value for name, value in outcome.test.headline().items()}
                headline["test_map"] = outcome.test.map
            numbers["best_epoch"] = outcome.best_epoch
            client.log_batch(run_id, _metrics(numbers, outcome.time, outcome.best_epoch))
            client.log_dict(run_id, outcome.model_dump(include={"val", "test"}), "scores.json")
            if spec.registered_name:
                from csan_dist.tracking.registering import register  # Imports torch.

                model_uri = register(client, run, self._folder.model, spec.registered_name, headline)
        if clustering := outcome.clustering:
            numbers = clustering.model_dump(include={"acc", "nmi", "objective"}, exclude_none=True)
            client.log_batch(run_id, _metrics(numbers, outcome.time, 0))
            client.log_dict(run_id, clustering.model_dump(), "clusters.json")
        if outcome.winner:
            winner = self._folder.child(outcome.winner).run_spec()
            client.log_dict(run_id, winner.as_config(), BEST_CONFIG)
        for file in filter(Location.is_file, (self._folder.report, self._folder.assignments)):
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, file.name).write_bytes(file.read())
                client.log_artifacts(run_id, scratch)
        if outcome.error:
            client.set_tag(run_id, "csan.error", outcome.error[:1000])
        elif "csan.error" in run.data.tags:
            client.delete_tag(run_id, "csan.error")
        client.set_terminated(run_id, outcome.status, int(outcome.time * 1000))
        self._folder.set_mirrored(
            Mirrored(tracking_uri=str(self._store), run_id=run_id, model_uri=model_uri, outcome_time=outcome.time)
        )


@contextmanager
def mirroring(folder: RunFolder, store: Store | None, *, first_after: float) -> Iterator[None]:
    """Keep MLflow up to date from a thread, and once more at the end. Whatever MLflow does, the block goes on."""
    if store is None:
        yield
        return
    mirror = Mirror(folder, store)

    def failure() -> str | None:
        try:
            mirror.push()
        except Exception as error:
            return f"MLflow at {store} failed: {cause_of(error)}"
        return None

    def keep_up(ended: threading.Event) -> None:
        delay, failed = first_after, None
        while not ended.wait(delay):
            before, failed, delay = failed, failure(), _SECONDS_BETWEEN_PASSES
            if failed and not before:
                logger.warning("%s\nThe run goes on; nothing is lost.", failed)
        # A model is a hundred requests, none of which is retried. A server that never answered gets one try.
        for pause in range(_LAST_TRIES):
            time.sleep(pause)
            if not (failed := failure()) or not mirror.has_arrived:
                break
        if failed:
            logger.warning("%s\nRun `csan sync` once that is mended; nothing is lost.", failed)

    with in_background(keep_up, _LAST_PASS_SECONDS):
        yield


def cause_of(error: Exception) -> str:
    line = first_line(error)
    if re.search(r"\b403\b|PERMISSION_DENIED", line):
        return f"{line}\nAsk for the right to edit, or give the same --name with your own --experiment and --register."
    return line


def _experiment_ids(client: MlflowClient, name: str, store: Store) -> Iterator[str]:
    """The last is the one to use. A deleted experiment keeps its name and takes no runs, so NAME-2 follows it."""
    from mlflow.exceptions import MlflowException

    for candidate in itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2))):
        if (experiment := client.get_experiment_by_name(candidate)) is None:
            try:
                client.create_experiment(candidate, store.artifacts)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            experiment = client.get_experiment_by_name(candidate)
        yield experiment.experiment_id
        if experiment.lifecycle_stage == "active":
            return


def _epoch_metrics(epoch: Epoch) -> list[Metric]:
    numbers = epoch.model_dump(exclude={"epoch", "losses", "time", "attempt_from"})
    return _metrics(numbers | {f"loss_{name}": value for name, value in epoch.losses.items()}, epoch.time, epoch.epoch)


def _metrics(numbers: Mapping[str, float], when: float, step: int) -> list[Metric]:
    from mlflow.entities import Metric

    # The journal's own time: MLflow drops a metric that it already holds with the same time, step and value.
    return [Metric(name, float(value), int(when * 1000), step) for name, value in numbers.items()]
