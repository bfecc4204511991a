"""Opens a saved model, from a folder or from MLflow, and scores it."""

import os
from collections.abc import Sequence

from csan_dist.api.arguments import checked
from csan_dist.evaluation.metrics import Scores, check_cutoffs
from csan_dist.models.saved import RetrievalModel
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.registry import MODEL_SCHEMES, fetched
from csan_dist.tracking.store import Store, storage_at
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.reader import Dataset


@checked
def load_model(model: Address, *, storage: Address | None = None) -> RetrievalModel:
    """From a model's or a run's folder, local or remote, or an MLflow URI. Only the last imports MLflow."""
    address = os.fspath(model)
    if address.startswith(MODEL_SCHEMES):
        with fetched(address, Store.existing(storage_at(storage))) as location:
            return RetrievalModel.load(location)
    run = RunFolder(Location.of(address))
    return RetrievalModel.load(run.model if run.exists() else run.location)


@checked
def evaluate(
    model: Address | RetrievalModel,
    dataset: Address,
    *,
    split: str = "test",
    k: Sequence[int] = (),
    storage: Address | None = None,
) -> Scores:
    """Score a model on a split. MAP is given over all results, at 50, and at each further `k`."""
    cutoffs, opened = check_cutoffs(k), Dataset.open(dataset)
    loaded = model if isinstance(model, RetrievalModel) else load_model(model, storage=storage)
    return loaded.evaluate(opened, split, cutoffs)
