"""A whole campaign: search on validation, then score the winner alone on test, and register it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import yaml
from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.api.storage import persistent_storage
from csan_dist.evaluation.goals import Goal
from csan_dist.evaluation.scores import Scores
from csan_dist.methods import get_method
from csan_dist.models.saved import RetrievalModel
from csan_dist.runtime.devices import Device, scoring_device
from csan_dist.runtime.placement import placed
from csan_dist.runtime.shared_files import SharedFiles
from csan_dist.tracking.attempt import attempt
from csan_dist.tracking.names import plain_name, run_location
from csan_dist.training.finishing import finish
from csan_dist.training.records import BEST_CONFIG, RunOutcome, RunSpec, TrainingFolder
from csan_dist.training.request import make_spec, worker_range
from csan_dist.tuning.campaign import load_campaign
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address
from data_loaders.datasets.reader import Dataset


class TuneResult(BaseModel, frozen=True):
    """What `tune` returns."""

    name: str
    """The campaign's name, which continues it when given again."""
    goal: Goal
    """What the trials were compared by."""
    trials: int
    """How many trials were started."""
    epochs: int
    """The epochs of all trials together."""
    best: dict[str, Any]
    """Every setting of the winning trial."""
    searched: list[str]
    """The names of the settings that were searched."""
    config: str
    """The winner's settings, as a file for `csan train --config`."""
    model: str
    """The folder of the winner's model."""
    run_id: str | None
    """The MLflow run. None until the campaign has reached MLflow."""
    model_uri: str | None
    """The registered version. Like `run_id`, None until the campaign has reached MLflow."""
    starting_val_score: float | None
    """The goal's validation score of the first trial, which has the starting settings. None if it failed."""
    starting_val_map: float | None
    """That trial's validation MAP. None if it failed, or without labels."""
    val: Scores
    """The winner's scores on the validation split."""
    test: Scores | None
    """Its scores on the test split. None if the dataset has no test rows to score."""
    notes: list[str]
    """What to know of the model, as for `train`."""


@checked
def tune(
    dataset: Address,
    *,
    campaign: Address | None = None,
    trials: int | None = None,
    method: str | None = None,
    recipe: str | None = None,
    goal: Goal | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int | None = None,
    device: Device = "auto",
    name: str | None = None,
    storage: Address | None = None,
    experiment: str | None = None,
    register: str | None = None,
) -> TuneResult:
    """Searches settings on validation with Ray Tune, then scores the winner on test and registers it.

    Arguments win over the campaign file.

    Args:
        dataset: A dataset's folder or URI.
        campaign: A YAML file that says what to search, as docs/tuning.md describes. By default the built-in campaign.
        trials: The most trials to run.
        method: A name from docs/methods.md.
        recipe: "default", or "paper" for the published settings.
        goal: "class" for MAP, "pair" for mean recall, or "both" for their mean. By default "pair" without labels,
            "both" where CSAN's default recipe meets labels and features that share a space, and otherwise "class".
        settings: Values that replace the recipe's in every trial, unless they are searched.
        seed: Decides the random numbers of the search and of every trial.
        workers: The Ray workers of each trial.
        device: "auto" takes GPUs where torch can use enough of them, and otherwise CPUs. "gpu" and "cpu" also make a
            shared cluster add the nodes that it lacks.
        name: The campaign's name. One that was used before continues that campaign.
        storage: The folder or URI that holds the runs. By default `$CSAN_STORAGE`, or else `./runs`.
        experiment: The MLflow experiment. By default the dataset's name.
        register: The registered model's name. By default DATASET-METHOD.

    Returns:
        The winner's settings and scores, and where its model is.
    """
    root, store = persistent_storage(storage)
    opened = Dataset.open(dataset)
    given = {"trials": trials, "method": method, "recipe": recipe, "goal": goal, "workers": workers}
    plan = load_campaign(campaign, given, settings or {})

    folder = TrainingFolder(run_location(root, name, f"{plain_name(opened.location.name)}-{plan.method}-tune"))

    def spec_with(point: Mapping[str, Any], earlier: RunSpec | None) -> RunSpec:
        chosen = plan.model_dump(include={"method", "recipe", "goal", "settings"})
        chosen["settings"] |= point
        return make_spec(opened, **chosen, seed=seed, experiment=experiment, register=register, earlier=earlier)

    start = spec_with({}, folder.earlier_spec())
    if start.chooses_on == "nothing":
        raise UserError(f"{opened.location} has too few rows or classes to tell good settings from bad ones.")
    if campaign is None:
        # What is worth searching depends on the model that the goal has led to.
        chosen = get_method(start.method)
        variant = chosen.chosen_by(chosen.settings.model_validate(start.settings))
        plan = load_campaign(None, given, settings or {}, variant.search)
    searching = plan.model_dump(include={"search", "trials", "prune"})
    wanted = start.model_copy(update={"kind": "campaign", "campaign": searching})
    files = SharedFiles(folder.location, [opened.location])
    # Without Ray's dashboard, the workers of a stopped trial would keep their resources.
    cluster = placed(worker_range(plan.workers), device, files, dashboard=plan.workers > 1)
    with attempt(folder, wanted, store, cluster, experiment, register) as (is_due, placement):
        if is_due:
            if placement:
                from csan_dist.tuning.on_ray import run_trials

                run_trials(plan, folder, opened, placement, lambda point: spec_with(point, start))
            _register_winner(folder, opened, scoring_device(device))
    return _result(folder)


def _register_winner(folder: TrainingFolder, dataset: Dataset, device: torch.device) -> None:
    goal = folder.spec().goal
    outcomes = {trial: trial.outcome() for trial in folder.children()}
    scores = {trial: score for trial, outcome in outcomes.items() if (score := _val_score(outcome, goal)) is not None}
    if not scores:
        cause = next((outcome.error for outcome in outcomes.values() if outcome and outcome.error), "")
        raise UserError(f"No trial finished. The first failed with: {cause}")
    winner = max(scores, key=lambda trial: scores[trial])  # The earliest of equals.
    if not folder.has_model():
        folder.model.delete()
        RetrievalModel.load(winner.model).save(folder.model)
    (folder.location / BEST_CONFIG).write(yaml.safe_dump(winner.spec().as_config(), sort_keys=False).encode())
    finish(folder, dataset, device, winner=winner.location.name)
    for trial in outcomes:
        trial.model.delete()
        trial.checkpoints.delete()


def _val_score(outcome: RunOutcome | None, goal: Goal) -> float | None:
    return outcome.chosen_on.score(goal) if outcome and outcome.chosen_on else None


def _result(folder: TrainingFolder) -> TuneResult:
    outcome, mirrored, trials = folder.outcome(), folder.mirrored(), folder.children()
    assert outcome and outcome.val and outcome.winner
    spec, first = folder.spec(), trials[0].outcome()
    return TuneResult(
        name=folder.location.name,
        goal=spec.goal,
        trials=len(trials),
        epochs=sum(len(trial.journal()) for trial in trials),
        best=folder.child(outcome.winner).spec().settings,
        searched=list(spec.campaign["search"]),
        config=str(folder.location / BEST_CONFIG),
        model=str(folder.model),
        run_id=mirrored.run_id if mirrored else None,
        model_uri=mirrored.model_uri if mirrored else None,
        starting_val_score=_val_score(first, spec.goal),
        starting_val_map=first.val.map if first and first.val else None,
        val=outcome.val,
        test=outcome.test,
        notes=folder.notes(),
    )
