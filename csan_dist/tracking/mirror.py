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
from csan_dist.tracking.database import has_lost
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.records import Mirrored, Outcome, Spec
from csan_dist.tracking.store import Store
from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Location

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Run

logger = logging.getLogger(__name__)

_UID_TAG = "csan.uid"
_ERROR_TAG = "csan.error"
_STEPS_PER_REQUEST = 40  # A request takes at most 1,000 metrics, and a step must not span two.
_SECONDS_BETWEEN_PASSES = 5.0  # Often enough to watch a run in MLflow, and rare enough not to slow it.
_LAST_PASS_SECONDS = 600.0  # Enough to upload a large model over a slow link.
_LAST_PASS_TRIES = 3  # Uploading a model takes a hundred requests, and MLflow is told to retry none of them.
_MAX_PARAM_LENGTH = 6000  # MLflow refuses a longer value.
_MAX_ERROR_LENGTH = 1000  # Enough to name the cause. The run's folder has the whole message.


class Mirror:
    """Keeps one run's copy in MLflow up to date, and those of its child runs.

    Args:
        folder: The run.
        store: Where its copy goes.
        parent: The MLflow run under which it is nested, if it is a child.
    """

    def __init__(self, folder: RunFolder, store: Store, parent: Run | None = None) -> None:
        self._folder, self._store, self._parent = folder, store, parent
        self._children: dict[RunFolder, Mirror] = {}
        self._run: Run | None = None
        self._last_step = 0

    @property
    def has_arrived(self) -> bool:
        """Whether a push has found or created the run in MLflow."""
        return self._run is not None

    def is_current(self) -> bool:
        """Whether the run has ended and the store has all of it. This contacts no server."""
        mirrored, outcome = self._folder.mirrored(), self._folder.outcome()
        if not (mirrored and outcome):
            return False
        if (mirrored.tracking_uri, mirrored.outcome_time) != (str(self._store), outcome.time):
            return False
        if self._store.database is None:
            return True
        sent = self._folder.mirror_record.modified()
        return not has_lost(self._store.database, mirrored.run_id, sent)

    def push(self) -> None:
        """Sends all that MLflow lacks. If a part fails, the next push sends that part."""
        if self.is_current():
            return
        # The outcome is read first: it is written last, so the journal read after it is complete.
        spec, outcome = self._folder.spec(), self._folder.outcome()
        with self._store.turn():
            client = self._store.client()
            if (run := self._run or self._find_or_create_run(client, spec)) is None:
                return
        run_id = run.info.run_id
        try:
            with self._store.turn():
                if self._run is None:
                    self._open_run(client, run, spec, is_running=outcome is None)
                self._send_steps(client, run_id)
            self._push_children(run)
            if outcome is None:
                return
            with self._store.turn():
                model_uri = self._send_results(client, run, spec, outcome)
        finally:
            # A run that has ended gets its status even if the registry, or anything else above, has failed.
            if outcome:
                with self._store.turn():
                    client.set_terminated(run_id, outcome.status, int(outcome.time * 1000))
        self._folder.set_mirrored(
            Mirrored(tracking_uri=str(self._store), run_id=run_id, model_uri=model_uri, outcome_time=outcome.time)
        )

    def _find_or_create_run(self, client: MlflowClient, spec: Spec) -> Run | None:
        """Returns None if the user has deleted the finished run in MLflow."""
        from mlflow.entities import ViewType

        tags = {_UID_TAG: spec.uid, "csan.folder": str(self._folder.location)}
        if self._parent:
            tags["mlflow.parentRunId"], experiments = self._parent.info.run_id, [self._parent.info.experiment_id]
        else:
            experiments = list(_experiment_ids(client, self._store.experiment_name(spec.experiment), self._store))
        found = client.search_runs(experiments, f"tags.`{_UID_TAG}` = '{spec.uid}'", ViewType.ALL)
        if active := next((run for run in found if run.info.lifecycle_stage == "active"), None):
            return active
        if any(deleted.info.status == "FINISHED" for deleted in found):
            return None
        return client.create_run(experiments[-1], int(spec.started * 1000), tags, self._folder.location.name)

    def _open_run(self, client: MlflowClient, run: Run, spec: Spec, *, is_running: bool) -> None:
        """Sends the parameters, and finds out which steps MLflow already has."""
        from mlflow.entities import Param

        run_id = run.info.run_id
        params = [Param(key, str(value)[:_MAX_PARAM_LENGTH]) for key, value in spec.params().items()]
        client.log_batch(run_id, params=params)
        if is_running and run.info.status != "RUNNING":
            client.update_run(run_id, status="RUNNING")
        self._last_step = max((point.step for point in client.get_metric_history(run_id, "seconds")), default=0)
        self._folder.set_mirrored(Mirrored(tracking_uri=str(self._store), run_id=run_id))
        self._run = run

    def _send_steps(self, client: MlflowClient, run_id: str) -> None:
        steps = self._folder.step_metrics(after=self._last_step)
        for start in range(0, len(steps), _STEPS_PER_REQUEST):
            batch = steps[start : start + _STEPS_PER_REQUEST]
            client.log_batch(run_id, [metric for one in batch for metric in _metrics(one.metrics, one.time, one.step)])
            self._last_step = batch[-1].step

    def _push_children(self, run: Run) -> None:
        """One child's failure does not hold back the others, unless the whole store is down."""
        failures = []
        for child in self._folder.children():
            try:
                self._children.setdefault(child, Mirror(child, self._store, run)).push()
            except Exception as error:
                failures.append(error)
                if not self._store.answers():
                    break
        if failures:
            raise failures[0]

    def _send_results(self, client: MlflowClient, run: Run, spec: Spec, outcome: Outcome) -> str | None:
        """Sends what a run has once it has ended. Returns the URI of its registered model, if it has one."""
        run_id = run.info.run_id
        if outcome.error:
            client.set_tag(run_id, _ERROR_TAG, outcome.error[:_MAX_ERROR_LENGTH])
        elif _ERROR_TAG in client.get_run(run_id).data.tags:
            client.delete_tag(run_id, _ERROR_TAG)
        results = self._folder.results()
        client.log_batch(run_id, _metrics(results.metrics, outcome.time, results.step))
        for name, document in results.documents.items():
            client.log_dict(run_id, document, name)
        for file in filter(Location.is_file, (self._folder.report, *results.files)):
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, file.name).write_bytes(file.read())
                client.log_artifacts(run_id, scratch)
        # The registry comes last, since it is often another service with other permissions, and may fail alone.
        if results.model_tags and spec.registered_name:
            from csan_dist.tracking.registering import register  # Not at the top, because it imports torch.

            return register(client, run, self._folder.model, spec.registered_name, results.model_tags)
        return None


@contextmanager
def mirroring(folder: RunFolder, store: Store | None, *, first_after: float) -> Iterator[None]:
    """Keeps MLflow up to date from a thread, and once more at the end. Whatever MLflow does, the block goes on.

    Args:
        folder: The run.
        store: Where its copy goes. With None, nothing is sent.
        first_after: The seconds to wait before the first push.
    """
    if store is None:
        yield
        return
    mirror = Mirror(folder, store)

    def try_push() -> str | None:
        """Returns what went wrong, if anything did."""
        try:
            mirror.push()
        except Exception as error:
            return f"MLflow at {store} failed: {cause_of(error)}"
        return None

    def keep_up(ended: threading.Event) -> None:
        delay, failed = first_after, None
        while not ended.wait(delay):
            failed_before, failed, delay = failed, try_push(), _SECONDS_BETWEEN_PASSES
            if failed and not failed_before:
                logger.warning("%s\nThe run goes on; nothing is lost.", failed)
        # A server that has never answered gets only one try.
        for pause in range(_LAST_PASS_TRIES):
            time.sleep(pause)
            if not (failed := try_push()) or not mirror.has_arrived:
                break
        if failed:
            logger.warning("%s\nRun `csan sync` once that is mended; nothing is lost.", failed)

    with in_background(keep_up, _LAST_PASS_SECONDS):
        yield


def cause_of(error: Exception) -> str:
    """Says why a push failed, with the remedy where one is known.

    Args:
        error: What `Mirror.push` raised.
    """
    if isinstance(error, UserError):
        return str(error)
    line = first_line(error)
    if "three levels" in line:  # Unity Catalog, the registry of Databricks, takes no other names.
        return f"{line}\nGive the same --name with --register CATALOG.SCHEMA.MODEL."
    if re.search(r"\b403\b|PERMISSION_DENIED", line):
        return f"{line}\nAsk for the right to edit, or give the same --name with your own --experiment and --register."
    return line


def _experiment_ids(client: MlflowClient, name: str, store: Store) -> Iterator[str]:
    """The experiments that may hold a run of this experiment name. A new run belongs in the last.

    A deleted experiment keeps its name and takes no runs, so it is followed by NAME-2, NAME-3 and so on.
    """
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


def _metrics(numbers: Mapping[str, float], when: float, step: int) -> list[Metric]:
    from mlflow.entities import Metric

    # With the journal's time, sending twice is harmless: MLflow ignores a repeat of the same time, step and value.
    return [Metric(name, float(value), int(when * 1000), step) for name, value in numbers.items()]
