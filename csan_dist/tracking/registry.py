"""Puts a run's model into MLflow's registry, and fetches one back."""

from __future__ import annotations

import importlib.metadata
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import csan_dist
import data_loaders
from csan_dist.retrieval.model import RetrievalModel
from csan_dist.tracking import pyfunc
from csan_dist.tracking.store import Store
from data_loaders.errors import UserError
from data_loaders.storage import Location, redact

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

MODEL_SCHEMES = ("models:/", "runs:/")
_MODEL_INSIDE = "data/model"
# All that loading a model imports. The project itself travels inside the model, as code.
_REQUIREMENTS = ("mlflow", "numpy", "psutil", "pyarrow", "pydantic", "safetensors", "torch")


def register(client: MlflowClient, run: Run, folder: Location, name: str, scores: Mapping[str, float]) -> str:
    """Make the model a version of `name`, unless the run already has one, and return its URI."""
    from mlflow.entities import LoggedModelOutput
    from mlflow.exceptions import MlflowException

    run_id, experiment_id = run.info.run_id, run.info.experiment_id
    for version in client.search_model_versions(f"run_id = '{run_id}'"):
        if version.name == name:
            return f"models:/{name}/{version.version}"

    model = RetrievalModel.load(folder)
    tags = {key: repr(value) for key, value in scores.items()} | {
        "method": model.card.method,
        "data_fingerprint": model.card.data_fingerprint,
        "encoders": json.dumps(
            {m: [made.get("name"), made.get("revision")] for m, made in model.card.encoders.items()}
        ),
    }
    logged = client.create_logged_model(experiment_id, "model", run_id, tags=tags)
    with tempfile.TemporaryDirectory() as scratch:
        client.log_model_artifacts(logged.model_id, _package(model, Path(scratch), run_id, logged.model_id))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, model.card.epoch)])
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    # Not models:/ID, which a database store would look up in MLflow's global default store.
    version = client.create_model_version(name, logged.artifact_location, run_id, tags=tags, model_id=logged.model_id)
    return f"models:/{name}/{version.version}"


def _package(model: RetrievalModel, scratch: Path, run_id: str, model_id: str) -> str:
    import mlflow.pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

    model.save(Location.of(scratch / "model"))
    example = np.ones((1, model.card.dims["text"]), dtype=np.float32)
    signature = ModelSignature(
        Schema([TensorSpec(example.dtype, (-1, -1))]),
        Schema([TensorSpec(example.dtype, (-1, model.width))]),
        ParamSchema([ParamSpec(name, "string", default) for name, default in pyfunc.DEFAULT_PARAMS.items()]),
    )
    mlflow.pyfunc.save_model(
        scratch / "package",
        loader_module=pyfunc.__name__,
        data_path=str(scratch / "model"),
        code_paths=[package.__path__[0] for package in (csan_dist, data_loaders)],
        mlflow_model=Model(run_id=run_id, model_id=model_id),
        signature=signature,
        input_example=(example, {"modality": "text", "role": "query"}),
        pip_requirements=[f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in _REQUIREMENTS],
    )
    return str(scratch / "package")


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

    try:
        yield
    except MlflowException as error:
        raise UserError(f"{what}: {first_line(error)}") from None


def first_line(error: BaseException) -> str:
    return redact(str(error).strip().partition("\n")[0])[:400]
