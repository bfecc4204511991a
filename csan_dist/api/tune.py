"""A whole campaign: search on validation, then score the winner alone on test, and register it."""

from __future__ import annotations

import dataclasses
import logging
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import yaml
from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.api.storage import persistent_storage
from csan_dist.evaluation.metrics import Scores
from csan_dist.models.saved import RetrievalModel
from csan_dist.runtime.placement import Placement, placed
from csan_dist.runtime.session import environment
from csan_dist.tracking.attempt import attempt
from csan_dist.tracking.folder import BEST_CONFIG, RunFolder
from csan_dist.tracking.names import plain_name, run_location
from csan_dist.tracking.records import RunSpec
from csan_dist.training.finishing import finish
from csan_dist.training.request import make_spec, worker_range
from csan_dist.tuning.campaign import Campaign, load_campaign
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address
from data_loaders.datasets.reader import Dataset

_TUNE_SWITCHES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each trial has its journal.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's own would return as if the search had ended.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A trial may diverge before its first report.
    "RAY_AIR_NEW_OUTPUT": "0",  # The newer output prints its banner even when asked for silence.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


class TuneResult(BaseModel, frozen=True):
    name: str
    trials: int
    epochs: int
    """Over all trials."""
    best: dict[str, Any]
    searched: list[str]
    config: str
    """The winner's settings, as a file for `csan train --config`."""
    model: str
    run_id: str | None
    model_uri: str | None
    starting_val_map: float | None
    """Of the first trial, which has the settings that the campaign started from."""
    val: Scores
    test: Scores | None


@checked
def tune(
    dataset: Address,
    *,
    campaign: Address | None = None,
    trials: int | None = None,
    method: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int | None = None,
    name: str | None = None,
    storage: Address | None = None,
    experiment: str | None = None,
    register: str | None = None,
) -> TuneResult:
    """Search settings for the best validation MAP. Arguments win over the campaign file; a used `name` continues."""
    root, store = persistent_storage(storage)
    opened = Dataset.open(dataset)
    given = {"trials": trials, "method": method, "recipe": recipe, "workers": workers}
    plan = load_campaign(campaign, given, settings or {})

    def spec_with(point: Mapping[str, Any]) -> RunSpec:
        chosen: dict[str, Any] = plan.model_dump(include={"method", "recipe"}) | {
            "settings": plan.settings | dict(point)
        }
        return make_spec(opened, **chosen, seed=seed, experiment=experiment, register=register)

    searching = plan.model_dump(include={"search", "trials", "prune"})
    wanted = spec_with({}).model_copy(update={"kind": "campaign", "campaign": searching})
    folder = RunFolder(run_location(root, name, f"{plain_name(opened.location.name)}-{plan.method}-tune"))
    # Without Ray's dashboard, the workers of a stopped trial would keep their resources.
    cluster = placed(worker_range(plan.workers), root, opened, dashboard=plan.workers > 1)
    with attempt(folder, wanted, store, cluster, experiment, register) as (is_due, placement):
        if is_due:
            if placement:
                _search(plan, folder, opened, placement, spec_with)
            _register_winner(folder, opened)
    return _result(folder)


def _search(
    plan: Campaign, folder: RunFolder, dataset: Dataset, placement: Placement, spec_with: Callable[[Any], RunSpec]
) -> None:
    from ray import tune as ray_tune

    from csan_dist.tuning.search import CampaignSearch, Pruner
    from csan_dist.tuning.trial import run_trial

    placement = dataclasses.replace(placement, cpus_each=1)
    is_nested = plan.workers > 1
    # A trial that only waits for its workers holds no CPU, or trials could take them all and wait for ever.
    resources = {"memory": 2**20} if is_nested else {"CPU": 1, "GPU": plan.gpu_share if placement.uses_gpu else 0}
    devices_each = plan.workers if is_nested else resources["GPU"] or 1
    trial = ray_tune.with_parameters(run_trial, campaign=folder, dataset=dataset, placement=placement)
    search = CampaignSearch(plan, folder, spec_with)
    tune_config = ray_tune.TuneConfig(
        search_alg=search,
        scheduler=Pruner(folder) if plan.prune else None,
        num_samples=-1,
        # Without a number, Tune waits for each trial's actor to start before it asks for the next.
        max_concurrent_trials=int(placement.devices / devices_each),
        reuse_actors=not is_nested,
    )
    # It would complain of each trial that the loggers we switched off wrote nothing.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    with folder.ray_files() as bookkeeping, closing(search), environment(_TUNE_SWITCHES):
        run_config = ray_tune.RunConfig(
            name=uuid.uuid4().hex[:8],
            storage_filesystem=bookkeeping.filesystem,
            storage_path=bookkeeping.path,
            failure_config=ray_tune.FailureConfig(max_failures=2),
            verbose=0,
        )
        ray_tune.Tuner(ray_tune.with_resources(trial, resources), tune_config=tune_config, run_config=run_config).fit()
    if search.obstacle:
        raise UserError(f"{search.obstacle}\nOnce that is mended, --name {folder.location.name} goes on from here.")


def _register_winner(folder: RunFolder, dataset: Dataset) -> None:
    outcomes = {trial: trial.outcome() for trial in folder.children()}
    scores = {trial: outcome.val.map for trial, outcome in outcomes.items() if outcome and outcome.val}
    if not scores:
        cause = next((outcome.error for outcome in outcomes.values() if outcome and outcome.error), "")
        raise UserError(f"No trial finished. The first failed with: {cause}")
    winner = max(scores, key=lambda trial: scores[trial])  # The earliest of equals.
    if not folder.has_model():
        folder.model.delete()
        RetrievalModel.load(winner.model).save(folder.model)
    (folder.location / BEST_CONFIG).write(yaml.safe_dump(winner.run_spec().as_config(), sort_keys=False).encode())
    finish(folder, dataset, winner=winner.location.name)
    for trial in outcomes:
        trial.model.delete()
        trial.checkpoints.delete()


def _result(folder: RunFolder) -> TuneResult:
    outcome, mirrored, trials = folder.outcome(), folder.mirrored(), folder.children()
    assert outcome and outcome.val and outcome.winner
    first = trials[0].outcome()
    return TuneResult(
        name=folder.location.name,
        trials=len(trials),
        epochs=sum(len(trial.journal()) for trial in trials),
        best=folder.child(outcome.winner).run_spec().settings,
        searched=list(folder.run_spec().campaign["search"]),
        config=str(folder.location / BEST_CONFIG),
        model=str(folder.model),
        run_id=mirrored.run_id if mirrored else None,
        model_uri=mirrored.model_uri if mirrored else None,
        starting_val_map=first.val.map if first and first.val else None,
        val=outcome.val,
        test=outcome.test,
    )
