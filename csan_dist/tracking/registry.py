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
    """The registered version that a URI names.

    MLflow's own resolution of these URIs consults its global default store, and creates that in the working folder.

    Args:
        client: The store's client.
        uri: models:/NAME/VERSION, models:/NAME/latest, models:/NAME@ALIAS or runs:/ID/model.
    """
    if run := re.fullmatch(r"runs:/+(\w+)(?:/model)?/?", uri):
        versions = client.search_model_versions(f"run_id = '{run[1]}'")
    elif named := re.fullmatch(r"models:/([^/@]+)(?:@([^/]+)|/(\d+)|/latest)/?", uri):
        name, alias, number = named.groups()
        if alias or number:
            return client.get_model_version_by_alias(name, alias) if alias else client.get_model_version(name, number)
        # Unity Catalog, the registry of Databricks, lists no latest versions.
        versions = client.get_registered_model(name).latest_versions or client.search_model_versions(f"name = {name!r}")
    else:
        raise UserError(
            f"{uri} is none of models:/NAME/VERSION, models:/NAME/latest, models:/NAME@ALIAS or runs:/ID/model."
        )
    if not versions:
        raise UserError(f"{uri} has no registered version.")
    newest = max(versions, key=lambda version: int(version.version))
    return client.get_model_version(newest.name, newest.version)  # Unity Catalog's search results lack their tags.


@contextmanager
def fetched(uri: str, store: Store) -> Iterator[Location]:
    """Downloads a registered model, for the length of a block. The code that came with it is not run.

    Args:
        uri: As for `find_version`.
        store: The store whose registry holds it.

    Yields:
        The saved model's folder.
    """
    client = store.client()
    with refusing(f"Cannot fetch {uri} from {store}"):
        source = find_version(client, uri).source
        with downloaded(f"{source}/{_MODEL_INSIDE}", store) as folder:
            yield Location.of(folder)


@contextmanager
def downloaded(source: str, store: Store) -> Iterator[str]:
    """Downloads artifacts, for the length of a block.

    Args:
        source: Their URI.
        store: The store that holds them.

    Yields:
        Their local path.
    """
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory() as scratch:
        yield download_artifacts(source, dst_path=scratch, tracking_uri=store.uri)


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turns MLflow's errors into a `UserError`.

    Args:
        what: The start of the message, such as "Cannot promote X".
    """
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield
    except (MlflowException, SQLAlchemyError) as error:
        raise UserError(f"{what}: {first_line(error)}") from None
