"""Promotion, and the logged model through pyfunc and MLflow's own server."""

import base64
import contextlib
import importlib.metadata
import json
import os
import signal
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import csan_dist
from csan_dist import UserError
from csan_dist.tracking.store import Store
from data_loaders.common.storage import Location
from data_loaders.datasets.reader import Dataset
from tests.support import SMALL, make_dataset, make_items, wait_for

PAIRS = make_items()


def train(dataset, storage, **options):
    return csan_dist.train(dataset.location.path, storage=storage, register="m", **{"settings": SMALL} | options)


def test_promotion_needs_a_working_model_that_is_no_worse_on_the_same_data(dataset, storage, tmp_path):
    poor = train(dataset, storage, method="cca", settings={})
    good, elsewhere = train(dataset, storage), train(make_dataset(tmp_path / "other", seed=1), storage)
    client = Store.of(Location.of(storage)).client()

    def champion():
        return int(client.get_model_version_by_alias("m", "champion").version)

    csan_dist.promote(poor.model_uri, storage=storage)
    assert csan_dist.promote(good.model).previous_version == 1
    with pytest.raises(UserError, match=f"{poor.val.map:.4f}, below the {good.val.map:.4f}"):
        csan_dist.promote(poor.model_uri, storage=storage)
    with pytest.raises(UserError, match="do not compare"):
        csan_dist.promote(elsewhere.model_uri, storage=storage)
    assert champion() == 2
    csan_dist.promote(elsewhere.model_uri, storage=storage, force=True)
    Path(client.get_model_version("m", "2").source, "data/model/weights.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match="cannot predict"):
        csan_dist.promote(good.model_uri, storage=storage, force=True)
    assert champion() == 3


@contextlib.contextmanager
def served(uri, storage):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"MLFLOW_TRACKING_URI": Store.of(Location.of(storage)).uri, "PATH": path}
    command = ["mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "--port", str(port)]

    def is_up():
        assert server.poll() is None
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/ping").ok

    with subprocess.Popen(command, env=environment, cwd=storage, start_new_session=True) as server:
        try:
            wait_for(is_up, seconds=200)
            yield lambda **body: requests.post(
                f"http://127.0.0.1:{port}/invocations", json.dumps(body), headers={"Content-Type": "application/json"}
            )
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.fixture
def with_encoders(caption_table, tiny_models, storage, tmp_path):
    """A run whose model takes 8 numbers for an image and 16 for a text, and has a vector for each role."""
    encoders = {"image_encoder": str(tiny_models / "resnet"), "text_encoder": str(tiny_models / "bert")}
    csan_dist.extract(caption_table, tmp_path / "data", **encoders)
    return train(Dataset.open(tmp_path / "data"), storage, method="cmsal", settings=SMALL | {"epochs": 30})


def test_served_vectors_are_the_models_own_and_bad_input_gets_400(with_encoders, storage, tmp_path):
    csan_dist.promote(with_encoders.model, force=True)
    model, photos = csan_dist.load_model(with_encoders.model), [tmp_path / "0.jpg", tmp_path / "1.jpg"]
    # As the `base64` command writes them, in lines.
    files, sentences = [base64.encodebytes(photo.read_bytes()).decode() for photo in photos], ["a red shape", "blue"]
    with served("models:/m@champion", storage) as post:
        for modality, raw, sent in (("image", photos, files), ("text", sentences, sentences)):
            features = model.encoder(modality).encode(raw)
            for role in ("query", "gallery"):
                for inputs, params in ((features.tolist(), {}), (sent, {"modality": modality})):
                    vectors = post(inputs=inputs, params=params | {"role": role}).json()["predictions"]
                    np.testing.assert_allclose(vectors, model.embed(features, modality, role), atol=1e-4)
        assert post(inputs=sentences).json() == post(inputs=sentences, params={"modality": "text"}).json()

        for inputs, modality, cause in (
            ([[1] * 5], "auto", "images take 8"),
            ([[float("nan")] * 16], "auto", "NaN"),
            ([], "auto", ""),
            (["red", 3], "auto", "Input 1 is not a text"),
            (["red", ""], "auto", "Input 1 has no word"),
            (["red"], "sound", "Unknown modality"),
            (files, "auto", 'set the parameter "modality"'),
            ([files[0][:400]], "image", "image"),
            ([str(photos[0])], "image", "never opened"),
            ([photos[0].as_uri()], "image", "never opened"),
        ):
            reply = post(inputs=inputs, params={"modality": modality})
            assert reply.status_code == 400 and "stack_trace" not in reply.json()
            assert cause in reply.json()["message"]

    import mlflow.pyfunc

    package = Store.of(Location.of(storage)).client().get_model_version("m", "1").source
    extras = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    listed = {Requirement(line).name for line in Path(package, "requirements.txt").read_text().split()}
    assert listed >= {Requirement(line).name for line in extras["extract"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's own code.
        vectors = mlflow.pyfunc.load_model(package).predict(pd.DataFrame({"photo": [photos[0].read_bytes()]}))
    np.testing.assert_allclose(vectors, model.embed(model.encoder("image").encode(photos[:1]), "image"), atol=1e-4)


LOAD_AND_PREDICT = """
import json, sys
import mlflow.pyfunc, numpy
sys.meta_path[:] = [finder for finder in sys.meta_path if "csan" not in getattr(finder, "__module__", "")]
before = set(sys.modules)
model = mlflow.pyfunc.load_model(sys.argv[1])
vectors = model.predict(numpy.array(json.loads(sys.argv[2]), "float32"), {"modality": "image"})
assert model.predict(model.input_example).shape[1] == vectors.shape[1]
added = {name.partition(".")[0] for name in set(sys.modules) - before}
print(json.dumps([vectors.tolist(), sys.modules["csan_dist"].__file__, sorted(added)]))
"""


def test_the_logged_model_runs_on_its_own_code_and_its_listed_requirements(dataset, storage):
    result = train(dataset, storage)
    package = Store.of(Location.of(storage)).client().get_model_version("m", "1").source
    command = [sys.executable, "-c", LOAD_AND_PREDICT, package, json.dumps(PAIRS.image[:3].tolist())]
    vectors, code, modules = json.loads(subprocess.check_output(command, cwd=storage))
    np.testing.assert_allclose(vectors, csan_dist.load_model(result.model).embed(PAIRS.image[:3], "image"), atol=1e-5)
    assert code.startswith(package)

    available, wanted = set(), [Requirement(line) for line in Path(package, "requirements.txt").read_text().split()]
    while wanted:
        if (name := canonicalize_name(wanted.pop().name)) not in available:
            available.add(name)
            needs = map(Requirement, importlib.metadata.requires(name) or [])
            wanted += [need for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    owners = importlib.metadata.packages_distributions()
    used = {canonicalize_name(owners[module][0]) for module in modules if module in owners}
    assert used - available <= {"csan-dist", "tqdm"}  # torch tries for tqdm, and does without.
    assert "csan-dist" not in available
