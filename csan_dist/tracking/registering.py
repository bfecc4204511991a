"""Packs a run's model for MLflow, and makes it a version in the registry."""

from __future__ import annotations

import importlib.metadata
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import csan_dist
import data_loaders
from csan_dist.models.saved import RetrievalModel
from csan_dist.tracking import pyfunc
from data_loaders.common.storage import Location

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

# All that loading a model imports. The project itself travels inside the model, as code.
_REQUIREMENTS = ("mlflow", "numpy", "psutil", "pyarrow", "pydantic", "safetensors", "torch")
# What its encoders import besides: the project's `extract` extra.
_ENCODER_REQUIREMENTS = (
    "huggingface-hub",
    "onnx",
    "onnx-ir",
    "onnxruntime",
    "onnxscript",
    "pillow",
    "pillow-heif",
    "platformdirs",
    "sentencepiece",
    "tokenizers",
    "transformers",
)
# MLflow's own registry answers with the first code, and Unity Catalog with the second.
_NAME_IS_TAKEN = ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS")


def register(client: MlflowClient, run: Run, folder: Location, name: str, run_tags: Mapping[str, str]) -> str:
    """Makes a run's model a version of a registered model, unless it already is one.

    Args:
        client: The store's client.
        run: The MLflow run that the model belongs to.
        folder: The saved model.
        name: The registered model, which is created if need be.
        run_tags: The version's tags from the run, such as its scores. Those from the model are added.

    Returns:
        The version's URI, as in models:/NAME/3.
    """
    from mlflow.entities import LoggedModelOutput
    from mlflow.exceptions import MlflowException

    run_id, experiment_id = run.info.run_id, run.info.experiment_id
    for version in client.search_model_versions(f"run_id = '{run_id}'"):
        if version.name == name:
            return f"models:/{name}/{version.version}"

    model = RetrievalModel.load(folder)
    tags = dict(run_tags) | {
        "method": model.card.method,
        "data_fingerprint": model.card.data_fingerprint,
        "encoders": json.dumps(
            {m: [made.get("name"), made.get("revision")] for m, made in model.card.encoders.items()}
        ),
    }
    if uploaded := client.get_run(run_id).outputs.model_outputs:
        logged = client.get_logged_model(uploaded[0].model_id)
    else:
        logged = client.create_logged_model(experiment_id, "model", run_id, tags=tags)
        with tempfile.TemporaryDirectory() as scratch:
            client.log_model_artifacts(logged.model_id, _package(model, Path(scratch), run_id, logged.model_id))
        client.finalize_logged_model(logged.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, model.card.epoch)])
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code not in _NAME_IS_TAKEN:
            raise
    # The source is not given as models:/ID, which a database store would look up in MLflow's global default store.
    version = client.create_model_version(name, logged.artifact_location, run_id, tags=tags, model_id=logged.model_id)
    return f"models:/{name}/{version.version}"


def _package(model: RetrievalModel, scratch: Path, run_id: str, model_id: str) -> str:
    import mlflow.pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

    model.save(Location.of(scratch / "model"))
    example = np.ones((1, model.card.dims["text"]), dtype=np.float32)
    has_encoders = bool(model.card.encoders)
    signature = ModelSignature(
        # MLflow lets any array pass for a vector of objects. No other schema takes both rows of numbers and strings.
        Schema([TensorSpec(np.dtype(object), (-1,)) if has_encoders else TensorSpec(example.dtype, (-1, -1))]),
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
        pip_requirements=list(map(_pinned, _REQUIREMENTS + (_ENCODER_REQUIREMENTS if has_encoders else ()))),
    )
    return str(scratch / "package")


def _pinned(name: str) -> str:
    """A machine may train on extracted features without having the encoders' packages."""
    try:
        return f"{name}=={importlib.metadata.version(name).partition('+')[0]}"
    except importlib.metadata.PackageNotFoundError:
        return name
