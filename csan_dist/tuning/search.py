"""Decides which trial comes next and which stop early. The trials' folders are all the state it has."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher

from csan_dist.training.records import RunOutcome, RunSpec, TrainingFolder
from csan_dist.tuning.campaign import MOST_TRIALS, Campaign, Dimension
from csan_dist.tuning.trial import CROWDED_OUT, FATAL_ERROR, METRIC, PROGRESS, TRIAL_NAME, progress_of

logger = logging.getLogger(__name__)

FIRST_TRIAL = "0000"
"""The trial that has the starting settings."""
_RANDOM_TRIALS = 6
"""Trials before TPE takes over. Optuna's 10 would use up much of a default campaign."""
_GRACE_PERCENT = 10
"""ASHA judges a trial first after this share of its epochs, and again at each `_REDUCTION_FACTOR` times as many."""
_REDUCTION_FACTOR = 3
"""The best third goes on each time, which is the usual choice for successive halving."""


def has_ended(trial: TrainingFolder) -> bool:
    """Whether the trial has ended for good. One that was interrupted with its campaign has not."""
    outcome = trial.outcome()
    return outcome is not None and (outcome.status != "KILLED" or outcome.pruned)


def best_so_far(trial: TrainingFolder) -> float | None:
    """The trial's highest validation score, or None before its first epoch."""
    return max((epoch.val_score for epoch in trial.journal()), default=None)


class CampaignSearch(Searcher):
    """The starting settings first, then the grid in order, with Optuna's TPE choosing the other dimensions.

    Args:
        campaign: What to search.
        folder: The campaign's folder. The search goes on from the trials that it holds.
        spec_with: Makes a trial's spec from the values that it tries.
        max_running: How many trials may be under way now. It changes as a cluster grows or shrinks.
    """

    def __init__(
        self,
        campaign: Campaign,
        folder: TrainingFolder,
        spec_with: Callable[[dict[str, Any]], RunSpec],
        max_running: Callable[[], int],
    ) -> None:
        super().__init__(metric=METRIC, mode="max")
        self._campaign, self._folder, self._spec_with = campaign, folder, spec_with
        self._max_running = max_running
        self._space = {key: _distribution(dimension) for key, dimension in campaign.search.items()}
        self._deadline = time.monotonic() + (campaign.seconds or float("inf"))
        self._running: dict[str, TrainingFolder] = {}
        self.fatal_error: str | None = None
        """What would stop every trial alike, such as a full disk or a damaged shard."""
        self.crowded_out: list[TrainingFolder] = []
        """Trials that ran out of memory on a shared GPU, and wait for one of their own."""
        self.is_retrying = False
        """Whether only those are suggested now."""
        earlier, start = folder.children(), folder.spec()
        self._count = len(earlier)
        self._interrupted = [trial for trial in earlier if not has_ended(trial)]
        self._grid = campaign.grid()
        if campaign.is_grid:
            self._grid = [point for point in self._grid if start.settings | point != start.settings]
        self._budget = min(campaign.trials or MOST_TRIALS, 1 + len(self._grid) if campaign.is_grid else MOST_TRIALS)

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # Another seed after a restart, or the random first trials would come again.
        sampler = optuna.samplers.TPESampler(seed=(start.seed + self._count) % 2**32, n_startup_trials=_RANDOM_TRIALS)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in filter(has_ended, earlier):
            self._learn_from(trial)

    def __getstate__(self) -> dict[str, Any]:
        # Tune pickles its searcher into storage, and the folder may carry credentials.
        return {}

    def save(self, path: str) -> None:
        """Nothing to save."""

    def has_more(self) -> bool:
        """Whether Tune's present run has a further trial to start."""
        if self.fatal_error:
            return False
        if self.is_retrying:
            return bool(self.crowded_out)
        # Once they would fill the cluster, the crowded-out trials go first, or all others would be chosen blind.
        if self.crowded_out and len(self.crowded_out) >= self._max_running():
            return False
        has_budget = self._count < self._budget and time.monotonic() <= self._deadline
        return bool(self._interrupted) or not self._count or has_budget

    @contextmanager
    def retrying(self) -> Iterator[None]:
        """Inside the block, the crowded-out trials are suggested, and no others."""
        self.is_retrying = True
        try:
            yield
        finally:
            self.is_retrying = False

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        """The next trial's `config`: its name and the values that it tries. None asks Tune to come back later."""
        if not self.has_more():
            return str(Searcher.FINISHED)
        if len(self._running) >= self._max_running():
            return None
        if waiting := self.crowded_out if self.is_retrying else self._interrupted:
            trial = waiting.pop(0)
            trial.set_outcome(None)
        else:
            trial = self._folder.child(f"{self._count:04d}")
            spec = self._spec_with(self._next_point() if self._count else {})
            trial.adopt(spec.model_copy(update={"registered_name": None}))
            self._count += 1
        self._running[trial_id] = trial
        return {TRIAL_NAME: trial.location.name} | self._point_of(trial)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """Records how the trial ended, and tells Optuna its result."""
        if result and FATAL_ERROR in result:
            self.fatal_error = result[FATAL_ERROR]
            return  # The trial counts as cut off, and will be resumed.
        trial = self._running.pop(trial_id)
        if result and CROWDED_OUT in result:
            logger.info("trial %s  ran out of memory on a shared GPU, and will get a whole one", trial.location.name)
            self.crowded_out.append(trial)
            return
        if (outcome := trial.outcome()) is None:
            lost = RunOutcome(status="FAILED", time=time.time(), error="Its worker kept failing; see Ray's log.")
            outcome = lost if error else RunOutcome(status="KILLED", time=time.time(), pruned=True)
            trial.set_outcome(outcome)
        settings = self._learn_from(trial)
        shown = " ".join(
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}" for key, value in settings.items()
        )
        ending = "stopped early" if outcome.pruned else outcome.status.lower()
        logger.info("trial %s  val score %.4f  %-13s  %s", trial.location.name, best_so_far(trial) or 0, ending, shown)

    def close(self) -> None:
        """Mark the trials that were cut off with the campaign."""
        for trial in [*self._running.values(), *self.crowded_out]:
            with suppress(OSError):
                if trial.outcome() is None:
                    trial.set_outcome(RunOutcome(status="KILLED", time=time.time()))

    def _next_point(self) -> dict[str, Any]:
        self._study.enqueue_trial(self._grid[(self._count - 1) % len(self._grid)])
        asked = self._study.ask(self._space)
        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)  # TPE ignores it; the result comes by _learn_from.
        return dict(asked.params)

    def _point_of(self, trial: TrainingFolder) -> dict[str, Any]:
        settings = trial.spec().settings
        return {key: settings[key] for key in self._space}

    def _learn_from(self, trial: TrainingFolder) -> dict[str, Any]:
        point, outcome = self._point_of(trial), trial.outcome()
        value = 0.0 if outcome and outcome.status == "FAILED" else best_so_far(trial) or 0.0
        with suppress(ValueError):  # The starting settings may lie outside the space.
            self._study.add_trial(optuna.trial.create_trial(params=point, distributions=self._space, value=value))
        return point


class Pruner(ASHAScheduler):
    """ASHA over the share of its epochs that a trial has run. It never stops the first trial, or one at its end."""

    def __init__(self, folder: TrainingFolder) -> None:
        super().__init__(
            PROGRESS,
            METRIC,
            "max",
            max_t=100,
            grace_period=_GRACE_PERCENT,
            reduction_factor=_REDUCTION_FACTOR,
            stop_last_trials=False,
        )
        for trial in filter(has_ended, folder.children()):
            stand_in = SimpleNamespace(trial_id=trial.location.name)
            self.on_trial_add(None, stand_in)
            for result in _results(trial):
                super().on_trial_result(None, stand_in, result)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        is_spared = trial.config[TRIAL_NAME] == FIRST_TRIAL or result.get(PROGRESS, 100) >= 100
        return str(TrialScheduler.CONTINUE if is_spared else decision)


def _results(trial: TrainingFolder) -> Iterator[dict[str, float]]:
    spec, epochs = trial.spec(), trial.journal()
    for epoch, best in zip(epochs, accumulate((epoch.val_score for epoch in epochs), max), strict=True):
        yield {METRIC: best, PROGRESS: progress_of(epoch, spec)}


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.kind in ("grid", "choice"):
        return CategoricalDistribution(dimension.values)
    low, high = dimension.values
    return (IntDistribution if isinstance(low, int) else FloatDistribution)(low, high, log=dimension.kind == "log")
