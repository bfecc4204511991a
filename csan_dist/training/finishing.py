"""Scores a run's saved model, and records the outcome."""

import time

from csan_dist.models.saved import RetrievalModel
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.records import Outcome
from data_loaders.datasets.reader import Dataset


def finish(folder: RunFolder, dataset: Dataset, *, score_test: bool = True, winner: str | None = None) -> None:
    """Score the model as it was saved, so that the record holds what `evaluate` will give."""
    model = RetrievalModel.load(folder.model)
    has_test = score_test and "test" in dataset.manifest.splits and dataset.labels("test").labelled.any()
    val, test = model.evaluate(dataset, "val"), model.evaluate(dataset, "test") if has_test else None
    if test:
        folder.test_precisions.write_json(test.by_pair)
    folder.set_outcome(
        Outcome(status="FINISHED", time=time.time(), best_epoch=model.card.epoch, val=val, test=test, winner=winner)
    )
    folder.checkpoints.delete()
