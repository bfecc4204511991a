"""Finds and fetches models in MLflow's registry."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from csan_dist.tracking.store import Store
from data_loaders.common.errors import UserError, first_line
from data_loaders.common.storage import Location

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

MODEL_SCHEMES = ("models:/", "runs:/")
_MODEL_INSIDE = "data/model"


def find_version(client: MlflowClient, uri: str) -> ModelVersion:
    """MLflow's own resolution of these URIs consults its global default store, and creates it in the working folder."""
    if run := re.fullmatch(r"runs:/+(\w+)(?:/model)?/?", uri):
        versions = client.search_model_versions(f"run_id = '{run[1]}'")
    elif named := re.fullmatch(r"models:/([^/@]+)(?:@([^/]+)|/(\d+)|/latest)/?", uri):
        name, alias, number = named.groups()
        if alias or number:
            return client.get_model_version_by_alias(name, alias) if alias else client.get_model_version(name, number)
        versions = client.get_registered_model(name).latest_versions
    else:
        raise UserError(
            f"{uri} is none of models:/NAME/VERSION, models:/NAME/latest, models:/NAME@ALIAS or runs:/ID/model."
        )
    if not versions:
        raise UserError(f"{uri} has no registered version.")
    return max(versions, key=lambda version: int(version.version))


@contextmanager
def fetched(uri: str, store: Store) -> Iterator[Location]:
    """The model folder of an MLflow URI. The code that came with it is not run."""
    client = store.client()
    with refusing(f"Cannot fetch {uri} from {store}"):
        source = find_version(client, uri).source
        with downloaded(f"{source}/{_MODEL_INSIDE}", store) as folder:
            yield Location.of(folder)


@contextmanager
def downloaded(source: str, store: Store) -> Iterator[str]:
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory() as scratch:
        yield download_artifacts(source, dst_path=scratch, tracking_uri=store.uri)


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turn MLflow's errors into the user's."""
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield
    except (MlflowException, SQLAlchemyError) as error:
        raise UserError(f"{what}: {first_line(error)}") from None
