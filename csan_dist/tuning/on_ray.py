"""Runs a campaign's trials on Ray Tune."""

import logging
import uuid
from collections.abc import Callable
from contextlib import closing
from typing import Any

from ray import tune

from csan_dist.runtime.nodes import room_for
from csan_dist.runtime.placement import Placement
from csan_dist.runtime.session import environment
from csan_dist.training.records import RunSpec, TrainingFolder
from csan_dist.tuning.campaign import MOST_TRIALS, Campaign
from csan_dist.tuning.search import CampaignSearch, Pruner
from csan_dist.tuning.trial import run_trial
from data_loaders.common.errors import UserError
from data_loaders.datasets.reader import Dataset

_TUNE_VARIABLES = {
    # Each trial has its journal, so Tune's own result files are not needed.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # After Ctrl-C, Tune's handler would return as if the search had ended.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # A trial may diverge before it has reported any metric.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # The newer output prints its banner even when asked for silence.
    "RAY_AIR_NEW_OUTPUT": "0",
    # A campaign resumes from its trials' folders, so Tune never needs to save its own state.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}
_MAX_TRIAL_RESTARTS = 2
"""A trial that loses its worker a third time is more likely the cause than the victim."""
_TOKEN_RESOURCES = {"memory": 2**20}
"""For a trial that only waits for its workers. If such trials held CPUs, they could take them all and wait for ever."""


def run_trials(
    campaign: Campaign,
    folder: TrainingFolder,
    dataset: Dataset,
    placement: Placement,
    spec_with: Callable[[dict[str, Any]], RunSpec],
) -> None:
    """Runs trials until the campaign's budget is spent. Those that the folder already holds count towards it.

    Args:
        campaign: What to search.
        folder: The campaign's folder, in which each trial gets one of its own.
        dataset: The data of every trial.
        placement: The workers of one trial, from `placed`, inside whose block this must run.
        spec_with: Makes a trial's spec from the values that it tries.
    """
    has_workers = campaign.workers > 1
    usual = placement if has_workers else placement.with_gpu_share(campaign.gpu_share)

    def present_placement() -> Placement:
        return placement if search.is_retrying else usual

    def max_running() -> int:
        # One trial more than fits makes an autoscaler add a node. Many more would be chosen blind, before any result.
        return room_for(present_placement().resources) // campaign.workers + (0 if placement.is_private else 1)

    def run_tune() -> None:
        trial = tune.with_parameters(run_trial, campaign=folder, dataset=dataset, placement=present_placement())
        trainable = tune.with_resources(trial, _TOKEN_RESOURCES if has_workers else present_placement().resources)
        tune_config = tune.TuneConfig(
            search_alg=search,
            scheduler=Pruner(folder) if campaign.prune else None,
            num_samples=-1,
            # The searcher sets the real limit. Without a number here, Tune would start only one trial at a time.
            max_concurrent_trials=MOST_TRIALS,
            reuse_actors=not has_workers,
            # By default the folder's name lists the trial's values, which need not be fit for a path.
            trial_dirname_creator=lambda trial: trial.trial_id,
        )
        run_config = tune.RunConfig(
            name=uuid.uuid4().hex[:8],
            storage_filesystem=ray_files.filesystem,
            storage_path=ray_files.path,
            failure_config=tune.FailureConfig(max_failures=_MAX_TRIAL_RESTARTS),
            verbose=0,
        )
        tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()

    search = CampaignSearch(campaign, folder, spec_with, max_running)
    # This logger would complain, for each trial, that the result files are missing.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    with folder.ray_files() as ray_files, closing(search), environment(_TUNE_VARIABLES):
        while search.has_more():
            run_tune()
            # The retries get a run of Tune to themselves. Among trials that share GPUs, a whole one never comes free.
            with search.retrying():
                if search.has_more():
                    run_tune()
    if search.fatal_error:
        raise UserError(f"{search.fatal_error}\nOnce that is mended, --name {folder.location.name} goes on from here.")
