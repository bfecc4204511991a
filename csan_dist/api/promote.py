"""Moves a registry alias, but only to a model that works and is no worse than the one that holds it."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.registry import MODEL_SCHEMES, downloaded, find_version, refusing
from csan_dist.tracking.store import Store, storage_at
from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Address, Location

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion


class Promotion(BaseModel, frozen=True):
    model_uri: str
    """The alias's."""
    version: int
    val_map: float
    previous_version: int | None


@checked
def promote(
    model: Address, *, alias: str = "champion", force: bool = False, storage: Address | None = None
) -> Promotion:
    """`model` is a registry URI, or a run's or its model's folder. `force` skips the comparison, not the check."""
    uri, root = os.fspath(model), storage_at(storage)
    if not uri.startswith(MODEL_SCHEMES):
        uri, root = _registered(Location.of(uri))
    store = Store.existing(root)
    client = store.client()
    with refusing(f"Cannot promote {uri}"):
        version = find_version(client, uri)
        _check_predicts(version, store)
        with store.turn():
            held = client.get_registered_model(version.name).aliases.get(alias)
            if held is not None and not force:
                _check_no_worse(version, client.get_model_version(version.name, held), alias)
            client.set_registered_model_alias(version.name, alias, version.version)
    return Promotion(
        model_uri=f"models:/{version.name}@{alias}",
        version=version.version,
        val_map=version.tags["val_map"],
        previous_version=held,
    )


def _registered(location: Location) -> tuple[str, Location]:
    run = RunFolder(location.parent if RunFolder(location.parent).model == location else location)
    mirrored = run.mirrored()
    if mirrored is None or mirrored.model_uri is None:
        raise UserError(f"{location} is not a run with a registered model. Run `csan sync`, or give a models:/ URI.")
    # By run id: in another store than the run's own, the same name and number would be another model.
    return f"runs:/{mirrored.run_id}/model", run.storage


def _check_predicts(version: ModelVersion, store: Store) -> None:
    import mlflow.pyfunc

    if "val_map" not in version.tags:
        raise UserError(
            f"Version {version.version} of {version.name} was not registered by csan: it has no validation MAP."
        )
    search_path = list(sys.path)
    try:
        with downloaded(version.source, store) as package:
            loaded = mlflow.pyfunc.load_model(package, suppress_warnings=True)
            for modality, dim in loaded.get_raw_model().card.dims.items():
                loaded.predict(np.ones((1, dim), np.float32), {"modality": modality})
    except Exception as error:
        raise UserError(f"Version {version.version} of {version.name} cannot predict: {first_line(error)}") from None
    finally:
        sys.path[:] = search_path  # MLflow adds the model's own code, which is gone by now.


def _check_no_worse(version: ModelVersion, holder: ModelVersion, alias: str) -> None:
    ours, theirs = version.tags, holder.tags
    names = f"Version {version.version}", f"@{alias} (version {holder.version})"
    if ours["data_fingerprint"] != theirs.get("data_fingerprint"):
        raise UserError(
            f"{names[0]} was scored on the data {ours['data_fingerprint']} and {names[1]} on "
            f"{theirs.get('data_fingerprint')}, so their MAPs do not compare.\nPass --force to promote it anyway."
        )
    if float(ours["val_map"]) < float(theirs["val_map"]):
        raise UserError(
            f"{names[0]} has validation MAP {float(ours['val_map']):.4f}, below the {float(theirs['val_map']):.4f} "
            f"of {names[1]}.\nPass --force to promote it anyway."
        )
