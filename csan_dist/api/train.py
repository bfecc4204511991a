"""A whole run: train, choose on validation, score on test, record."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.api.digits import digits_dataset
from csan_dist.api.storage import persistent_storage
from csan_dist.evaluation.metrics import Scores
from csan_dist.methods import get_method
from csan_dist.runtime.placement import placed
from csan_dist.runtime.session import inside_job
from csan_dist.tracking.attempt import attempt
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.names import plain_name, run_location
from csan_dist.tracking.records import Epoch
from csan_dist.training.finishing import finish
from csan_dist.training.group import WorkerGroup
from csan_dist.training.loop import fit, load_data
from csan_dist.training.request import Workers, make_spec, worker_range
from data_loaders.common.storage import Address, retry_on_outage
from data_loaders.datasets.reader import Dataset

logger = logging.getLogger(__name__)


class TrainResult(BaseModel, frozen=True):
    name: str
    model: str
    """The saved model's folder."""
    run_id: str | None
    model_uri: str | None
    """The registered version. Like `run_id`, None until the run has reached MLflow."""
    best_epoch: int
    resumed_from_epoch: int | None
    val: Scores
    test: Scores | None
    """None if the dataset has no labelled test rows."""
    unlabelled_left_out: int
    """Training rows without a label, if the method cannot use them."""
    history: list[Epoch]
    settings: dict[str, Any]


@checked
def train(
    dataset: Address | None = None,
    *,
    method: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    config: Address | None = None,
    seed: int | None = None,
    workers: Workers | None = None,
    name: str | None = None,
    storage: Address | None = None,
    experiment: str | None = None,
    register: str | None = None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> TrainResult:
    """Train `method` (CSAN unless given) on a dataset (two views of the digits unless given).

    With `workers`, or inside a Ray job, it trains on Ray Train; otherwise in this process. A `name` that was used
    before continues that run, or returns its result if it has finished.
    """
    root, store = persistent_storage(storage)
    if inside_job() and workers is None:
        workers = 1
    opened = Dataset.open(digits_dataset(root / "datasets" / "digits") if dataset is None else dataset)
    wanted = make_spec(
        opened,
        method=method,
        recipe=recipe,
        settings=settings,
        seed=seed,
        config=config,
        experiment=experiment,
        register=register,
    )
    folder = RunFolder(run_location(root, name, f"{plain_name(opened.location.name)}-{wanted.method}"))
    left_out = 0 if get_method(wanted.method).uses_unlabelled else int((~opened.labels("train").labelled).sum())
    if left_out:
        logger.info("Leaving out %d unlabelled training rows, which %s cannot use", left_out, wanted.method)
    cluster = None if workers is None else placed(worker_range(workers), root, opened)
    with attempt(folder, wanted, store, cluster, experiment, register) as (is_due, placement):
        if is_due:
            if placement:
                from csan_dist.training.on_ray import fit_on_ray

                fit_on_ray(wanted, folder, opened, placement, on_epoch)
            elif not folder.has_model():
                fit(wanted, folder, lambda: load_data(wanted, opened, WorkerGroup.alone()), on_epoch)
            retry_on_outage(lambda: finish(folder, opened))
    return _result(folder, left_out)


def _result(folder: RunFolder, left_out: int) -> TrainResult:
    outcome, mirrored, history = folder.outcome(), folder.mirrored(), folder.journal()
    assert outcome and outcome.val and outcome.best_epoch
    return TrainResult(
        name=folder.location.name,
        model=str(folder.model),
        run_id=mirrored.run_id if mirrored else None,
        model_uri=mirrored.model_uri if mirrored else None,
        best_epoch=outcome.best_epoch,
        resumed_from_epoch=history[-1].attempt_from or None,
        val=outcome.val,
        test=outcome.test,
        unlabelled_left_out=left_out,
        history=history,
        settings=folder.run_spec().settings,
    )
