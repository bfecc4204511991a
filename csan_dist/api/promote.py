"""Moves a registry alias, but only to a model that works and is no worse than the one that holds it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.evaluation.goals import MEASURES, TITLES, Goal, goal_score
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.registry import MODEL_SCHEMES, downloaded, find_version, refusing
from csan_dist.tracking.store import Store, storage_at
from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Address, Location

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

_USE_FORCE = "\nPass --force to promote it anyway."


class Promotion(BaseModel, frozen=True):
    """What `promote` did."""

    model_uri: str
    """The alias's URI, as in models:/NAME@champion."""
    version: int
    """The version that now holds the alias."""
    goal: Goal
    """What that version was trained for."""
    val_score: float | None
    """Its goal's score on validation; None if its data had no rows to choose by."""
    val_map: float | None
    """Its validation MAP; None without labels."""
    previous_version: int | None
    """The version that held the alias before, if any did."""


@checked
def promote(
    model: Address, *, alias: str = "champion", force: bool = False, storage: Address | None = None
) -> Promotion:
    """Points a registry alias at a version, after checking that the version loads and predicts.

    It refuses a model that is near chance, one that loses to the plain features on its goal, and one that is worse on
    its goal than the alias's holder or cannot be compared with it. All of that is judged on validation data.

    Args:
        model: A registry URI, or the folder of a run or of its model.
        alias: The alias to move.
        force: Skips the comparisons, but not the check that the model works.
        storage: The folder or URI that holds the runs. By default `$CSAN_STORAGE`, or else `./runs`.

    Returns:
        The alias's URI and its new holder.
    """
    uri, root = os.fspath(model), storage_at(storage)
    if not uri.startswith(MODEL_SCHEMES):
        uri, root = _registered(Location.of(uri))
    store = Store.existing(root)
    client = store.client()
    with refusing(f"Cannot promote {uri}"):
        version = find_version(client, uri)
        _check_predicts(version, store)
        goal = cast(Goal, version.tags.get("goal", "class"))
        if "objection" in version.tags and not force:
            raise UserError(f"Version {version.version} of {version.name}: {version.tags['objection']}{_USE_FORCE}")
        with store.turn():
            held = client.get_registered_model(version.name).aliases.get(alias)
            if held is not None and str(held) != str(version.version) and not force:
                _check_no_worse(version, client.get_model_version(version.name, held), alias, goal)
            client.set_registered_model_alias(version.name, alias, version.version)
    return Promotion(
        model_uri=f"models:/{version.name}@{alias}",
        version=version.version,
        goal=goal,
        val_score=_score(version.tags, goal),
        val_map=version.tags.get("val_map"),
        previous_version=held,
    )


def _registered(location: Location) -> tuple[str, Location]:
    """The URI of a run folder's registered model, and the storage whose registry holds it."""
    run = RunFolder(location.parent if RunFolder(location.parent).model == location else location)
    mirrored = run.mirrored()
    if mirrored is None or mirrored.model_uri is None:
        raise UserError(f"{location} is not a run with a registered model. Run `csan sync`, or give a models:/ URI.")
    # By run id: in another store than the run's own, the same name and number would be another model.
    return f"runs:/{mirrored.run_id}/model", run.storage


def _check_predicts(version: ModelVersion, store: Store) -> None:
    import mlflow.pyfunc

    if "data_fingerprint" not in version.tags:
        raise UserError(f"Version {version.version} of {version.name} was not registered by csan: it has no scores.")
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


def _check_no_worse(version: ModelVersion, holder: ModelVersion, alias: str, goal: Goal) -> None:
    names = f"Version {version.version}", f"@{alias} (version {holder.version})"
    fingerprints = [one.tags.get("data_fingerprint") for one in (version, holder)]
    if fingerprints[0] != fingerprints[1]:
        raise UserError(
            f"{names[0]} was scored on the data {fingerprints[0]} and {names[1]} on {fingerprints[1]}, "
            f"so their scores do not compare.{_USE_FORCE}"
        )
    ours, theirs = _score(version.tags, goal), _score(holder.tags, goal)
    if ours is None or theirs is None or _chooses_on(version.tags) != _chooses_on(holder.tags):
        raise UserError(
            f"{names[0]} and {names[1]} have no {TITLES[goal]} on the same validation rows, "
            f"so they do not compare.{_USE_FORCE}"
        )
    if ours < theirs:
        raise UserError(
            f"{names[0]} has validation {TITLES[goal]} {ours:.4f}, below the {theirs:.4f} of {names[1]}.{_USE_FORCE}"
        )


def _chooses_on(tags: Mapping[str, str]) -> str:
    return tags.get("chooses_on", "val")


def _score(tags: Mapping[str, str], goal: Goal) -> float | None:
    """A version's score for a goal, on the rows that chose it."""
    rows = {"val": "val", "train": "held_out"}.get(_chooses_on(tags))
    figures = {name: float(tags[f"{rows}_{name}"]) for name in MEASURES[goal] if f"{rows}_{name}" in tags}
    return goal_score(goal, figures) if len(figures) == len(MEASURES[goal]) else None
