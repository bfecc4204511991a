"""Opens whatever a command takes as its MODEL."""

import os
import re
from pathlib import Path
from typing import Any

from csan_dist.api.arguments import checked
from csan_dist.encoders import load_encoder
from csan_dist.models.saved import RetrievalModel
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.registry import MODEL_SCHEMES, fetched
from csan_dist.tracking.store import Store, storage_at
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import MODALITIES
from data_loaders.datasets.reader import Dataset

_HUB_NAME = re.compile(r"(\w[\w.-]*)/[\w.-]+(@[\w./-]+)?")


@checked
def load_model(model: Address, *, storage: Address | None = None) -> RetrievalModel:
    """Opens a model on the CPU.

    Args:
        model: A model's or a run's folder, local or remote; an MLflow URI such as `models:/NAME@champion`, which alone
            imports MLflow; or the Hugging Face name or folder of a dual encoder, which gives the untrained model.
        storage: The folder or URI that holds the runs and their MLflow store. By default `$CSAN_STORAGE`, or `./runs`.

    Returns:
        The model, whose `embed` turns features into vectors.
    """
    return open_model(model, storage, None)


def open_model(model: Address, storage: Address | None, dataset: Dataset | None) -> RetrievalModel:
    """As `load_model`. An encoder that made the `dataset` is taken from its record, and need not be loaded."""
    address = os.fspath(model)
    if address.startswith(MODEL_SCHEMES):
        with fetched(address, Store.existing(storage_at(storage))) as location:
            return RetrievalModel.load(location)
    if names_an_encoder(address, storage):
        return _untrained(address, dataset)
    run = RunFolder(Location.of(address))
    return RetrievalModel.load(run.model if run.exists() else run.location)


def names_an_encoder(address: str, storage: Address | None) -> bool:
    """A mistyped path such as runs/frist looks like a Hub name too, and must not be sent to the Hub."""
    if (Path(address).expanduser() / "config.json").is_file():
        return True
    name = _HUB_NAME.fullmatch(address)
    return bool(name and not os.path.lexists(name[1]) and name[1] not in ("runs", "models", storage_at(storage).name))


def _untrained(name: str, dataset: Dataset | None) -> RetrievalModel:
    recorded = dataset.manifest.encoders if dataset else {}
    spellings = {name, str(Path(name).expanduser().resolve())}
    if dataset and recorded:
        made_by = [{record["name"], f"{record['name']}@{record.get('revision')}"} for record in recorded.values()]
        if not all(spellings & names for names in made_by):
            names = " and ".join(dict.fromkeys(record["name"] for record in recorded.values()))
            raise UserError(f"The features of {dataset.location} come from {names}, not from {name}.")
        return RetrievalModel.untrained(dataset.dims, recorded)
    encoders = {modality: load_encoder({"name": name, "modality": modality}) for modality in MODALITIES}
    # Only a dual encoder loads for both modalities, and it gives both the same width.
    width: int = encoders["text"].encode(["a photo"]).shape[1]
    records: dict[str, Any] = {modality: encoder.record | {"dim": width} for modality, encoder in encoders.items()}
    return RetrievalModel.untrained(dict.fromkeys(MODALITIES, width), records)
