"""A whole run: train, choose on validation, score on test, record."""

import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.api.digits import digits_dataset
from csan_dist.api.storage import persistent_storage
from csan_dist.evaluation.goals import TITLES, Goal
from csan_dist.evaluation.scores import Scores
from csan_dist.runtime.devices import Device, announce_local_device, scoring_device
from csan_dist.runtime.placement import placed
from csan_dist.runtime.session import inside_job
from csan_dist.runtime.shared_files import SharedFiles
from csan_dist.tracking.attempt import attempt
from csan_dist.tracking.names import plain_name, run_location
from csan_dist.training.finishing import finish
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import data_needs, fit, load_data
from csan_dist.training.records import Epoch, TrainingFolder
from csan_dist.training.request import Workers, make_spec, worker_range
from data_loaders.common.frames import frame_of
from data_loaders.common.storage import Address, retry_on_outage
from data_loaders.datasets.reader import Dataset

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


class TrainResult(BaseModel, frozen=True):
    """What `train` returns."""

    name: str
    """The run's name, which continues it when given again."""
    model: str
    """The saved model's folder."""
    run_id: str | None
    """The MLflow run. None until the run has reached MLflow."""
    model_uri: str | None
    """The registered version. Like `run_id`, None until the run has reached MLflow."""
    goal: Goal
    """What the run was to be good at."""
    best_epoch: int
    """The epoch that validation chose, whose weights the model has. 0 if the untrained model won."""
    resumed_from_epoch: int | None
    """The last epoch before the latest resumption. None if the run was never resumed."""
    val: Scores
    """The model's scores on the validation split."""
    test: Scores | None
    """Its scores on the test split. None if the dataset has no test rows to score."""
    unlabelled_left_out: int
    """Training rows without a label, if the method cannot use them."""
    history: list[Epoch]
    """The record of each epoch."""
    settings: dict[str, Any]
    """Every setting of the method, defaults included."""
    notes: list[str]
    """What to know of the model, such as that it is near chance, or that training did not help."""

    def to_frame(self) -> "pd.DataFrame":
        """The history, with a row for each epoch and a column for each figure and loss term."""
        return frame_of([epoch.model_dump(exclude_none=True) for epoch in self.history], ["epoch"])


@checked
def train(
    dataset: Address | None = None,
    *,
    method: str | None = None,
    recipe: str | None = None,
    goal: Goal | None = None,
    settings: Mapping[str, Any] | None = None,
    config: Address | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    device: Device = "auto",
    name: str | None = None,
    storage: Address | None = None,
    experiment: str | None = None,
    register: str | None = None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> TrainResult:
    """Trains a model, chooses its epoch on validation, scores it on test, and registers it.

    Args:
        dataset: A dataset's folder or URI. By default two views of scikit-learn's digits.
        method: A name from docs/methods.md. By default "csan".
        recipe: "default", or "paper" for the published settings.
        goal: "class" for MAP, "pair" for mean recall, or "both" for their mean. By default "pair" without labels,
            "both" where CSAN's default recipe meets labels and features that share a space, and otherwise "class".
        settings: Values that replace those of the recipe and of `config`.
        config: A YAML file of settings, which may also give the method, the recipe, the goal and the seed.
        seed: Decides all random numbers. By default 0.
        workers: The number of Ray workers, or the two ends of an elastic range. By default the run stays in this
            process, except inside a Ray job, where it gets one worker.
        device: "auto" takes GPUs where torch can use enough of them, and otherwise CPUs. "gpu" and "cpu" also make a
            shared cluster add the nodes that it lacks.
        name: The run's name. One that was used before continues that run, or returns its result if it has finished.
        storage: The folder or URI that holds the runs. By default `$CSAN_STORAGE`, or else `./runs`.
        experiment: The MLflow experiment. By default the dataset's name.
        register: The registered model's name. By default DATASET-METHOD.
        on_epoch: Called with each finished epoch.

    Returns:
        The scores, the history, and where the model is.
    """
    root, store = persistent_storage(storage)
    if inside_job() and workers is None:
        workers = 1
    opened = Dataset.open(digits_dataset(root / "datasets" / "digits") if dataset is None else dataset)
    wanted = make_spec(
        opened,
        method=method,
        recipe=recipe,
        goal=goal,
        settings=settings,
        seed=seed,
        config=config,
        experiment=experiment,
        register=register,
        earlier=TrainingFolder(run_location(root, name, "")).earlier_spec() if name else None,
    )
    folder = TrainingFolder(run_location(root, name, f"{plain_name(opened.location.name)}-{wanted.method}"))
    left_out = 0 if data_needs(wanted).uses_unlabelled else int((~opened.labels("train").labelled).sum())
    if left_out:
        logger.info("Leaving out %d unlabelled training rows, which %s cannot use", left_out, wanted.method)
    files = SharedFiles(folder.location, [opened.location])
    cluster = None if workers is None else placed(worker_range(workers), device, files)
    here = announce_local_device(device) if workers is None and not folder.has_model() else None
    with attempt(folder, wanted, store, cluster, experiment, register) as (is_due, placement):
        if is_due:
            spec = folder.spec()  # A resumed run keeps the defaults that it started with.
            logger.info("The goal is %s, so validation compares epochs by %s", spec.goal, TITLES[spec.goal])
            if placement:
                from csan_dist.training.on_ray import fit_on_ray

                # A private cluster is this run's alone, so its workers may as well have all the cores.
                placement = placement.sharing_all_cpus() if placement.is_private else placement
                fit_on_ray(spec, folder, opened, placement, on_epoch)
            elif here and not folder.has_model():
                fit(spec, folder, lambda: load_data(spec, opened, WorkerGroup(here)), on_epoch)
            retry_on_outage(lambda: finish(folder, opened, here or scoring_device(device)))
    return _result(folder, left_out)


def _result(folder: TrainingFolder, left_out: int) -> TrainResult:
    outcome, mirrored, history = folder.outcome(), folder.mirrored(), folder.journal()
    assert outcome and outcome.val and outcome.best_epoch is not None
    spec = folder.spec()
    return TrainResult(
        name=folder.location.name,
        model=str(folder.model),
        run_id=mirrored.run_id if mirrored else None,
        model_uri=mirrored.model_uri if mirrored else None,
        goal=spec.goal,
        best_epoch=outcome.best_epoch,
        resumed_from_epoch=history[-1].attempt_from or None,
        val=outcome.val,
        test=outcome.test,
        unlabelled_left_out=left_out,
        history=history,
        settings=spec.settings,
        notes=folder.notes(),
    )
