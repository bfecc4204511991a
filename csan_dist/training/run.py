"""A whole run: train, choose on validation, score on test, record."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pydantic import BaseModel

from csan_dist.digits import digits_dataset
from csan_dist.ray_session import inside_job
from csan_dist.retrieval.metrics import Scores
from csan_dist.retrieval.model import RetrievalModel
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.lease import hold
from csan_dist.tracking.mirror import mirroring
from csan_dist.tracking.records import Epoch, Outcome
from csan_dist.tracking.store import Store, storage_at
from csan_dist.training.group import Group
from csan_dist.training.loop import fit, load_data
from csan_dist.training.placement import placed, refuse_vanishing_storage
from csan_dist.training.request import Workers, make_spec, plain_name, run_location, worker_range
from data_loaders.dataset import Dataset
from data_loaders.storage import Address, outlast_outage, redact

logger = logging.getLogger(__name__)

# Importing MLflow takes seconds from a loop in the same process, and a short run would be over by then.
_MIRROR_DELAY_IN_PROCESS = 10.0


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
    history: list[Epoch]
    settings: dict[str, Any]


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
    root = storage_at(storage)
    store = Store.of(root)
    if inside_job():
        refuse_vanishing_storage(root, store)
        workers = 1 if workers is None else workers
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
    folder.refuse_other_than(wanted)

    with ExitStack() as stack:
        placement = None
        if workers is not None and not folder.has_model():
            placement = stack.enter_context(placed(worker_range(workers), root, opened))
        stack.enter_context(hold(folder.location))
        spec = folder.adopt(wanted)
        stack.enter_context(mirroring(folder, store, first_after=0 if placement else _MIRROR_DELAY_IN_PROCESS))
        if not folder.is_finished():
            logger.info("Training %s on %s as %s", spec.method, spec.dataset, folder.location)
            with recording_failure(folder):
                if placement:
                    from csan_dist.training.on_ray import fit_on_ray

                    fit_on_ray(spec, folder, opened, placement, on_epoch)
                elif not folder.has_model():
                    fit(spec, folder, lambda: load_data(spec, opened, Group.alone()), on_epoch)
                outlast_outage(lambda: finish(folder, opened))
    return result_of(folder)


@contextmanager
def recording_failure(folder: RunFolder) -> Iterator[None]:
    folder.set_outcome(None)
    try:
        yield
    except BaseException as error:
        failed = isinstance(error, Exception)
        outcome = Outcome(status="FAILED" if failed else "KILLED", time=time.time(), error=redact(str(error)) or None)
        with suppress(OSError):  # The cause may be the storage itself.
            folder.set_outcome(outcome)
        raise


def finish(folder: RunFolder, dataset: Dataset, *, score_test: bool = True) -> None:
    """Score the model as it was saved, so that the record holds what `evaluate` will give."""
    model = RetrievalModel.load(folder.model)
    has_test = score_test and "test" in dataset.manifest.splits and dataset.labels("test").labelled.any()
    val, test = model.evaluate(dataset, "val"), model.evaluate(dataset, "test") if has_test else None
    folder.set_outcome(Outcome(status="FINISHED", time=time.time(), best_epoch=model.card.epoch, val=val, test=test))
    folder.checkpoints.delete()


def result_of(folder: RunFolder) -> TrainResult:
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
        history=history,
        settings=folder.spec().settings,
    )
