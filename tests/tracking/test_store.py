import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import csan_dist
from csan_dist.tracking.store import Store
from data_loaders.common.storage import Location
from tests.support import SMALL, csan

# Dies in the middle of one of MLflow's migrations: after a new column, and before the note that it was added.
KILLED_WHILE_CREATING = """
import os, signal, sys
import mlflow, sqlalchemy
from csan_dist.tracking.store import Store
from data_loaders.common.storage import Location

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *rest):
    if "ADD COLUMN" in statement:
        cursor.connection.commit()
        os.kill(os.getpid(), signal.SIGKILL)

store = Store.of(Location.of(sys.argv[1]))
"""


def kill_while_creating(storage, opening):
    process = subprocess.run([sys.executable, "-c", KILLED_WHILE_CREATING + opening, storage])
    assert process.returncode == -signal.SIGKILL


def test_a_kill_while_the_database_is_created_leaves_none(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    kill_while_creating(tmp_path, "store.client()")
    assert not (tmp_path / "mlflow.db").exists()


@pytest.mark.slow
def test_a_half_made_database_is_named_and_its_remedy_brings_the_runs_back(dataset, storage, tmp_path):
    for name in ("older", "newer"):
        csan_dist.train(dataset.location.path, storage=storage, settings=SMALL, name=name)
    (storage / "mlflow.db").unlink()
    kill_while_creating(storage, "mlflow.MlflowClient(store.uri)")
    with pytest.raises(csan_dist.UserError, match=r"mlflow.db is half made.*\n.*Delete that file, and run `csan sync`"):
        csan_dist.sync(storage)

    (storage / "mlflow.db").unlink()
    sent = json.loads(csan("sync", "--storage", storage, "--json").stdout)["runs"]
    # This process still has connections to the deleted file, so the new one is read under another name.
    copy = f"sqlite:///{shutil.copy(storage / 'mlflow.db', tmp_path / 'copy.db')}"
    versions = Store(copy, None).client().search_model_versions()
    assert {version.version: version.run_id for version in versions} == {1: sent["older"], 2: sent["newer"]}
    assert csan_dist.sync(storage).runs == {}


def test_a_run_that_was_purged_from_the_database_is_not_sent_again(dataset, storage):
    csan_dist.train(dataset.location.path, storage=storage, settings=SMALL)
    with closing(sqlite3.connect(storage / "mlflow.db")) as connection, connection:
        connection.execute("DELETE FROM runs")  # As `mlflow gc` does, which takes seconds to start.
    assert csan_dist.sync(storage).runs == {}


def test_a_damaged_database_is_named_with_its_remedy(tmp_path):
    (tmp_path / "mlflow.db").write_bytes(b"not a database" * 100)
    with pytest.raises(csan_dist.UserError, match=r"is damaged.\nMove that file away, and run `csan sync`"):
        Store.of(Location.of(tmp_path)).client()


@pytest.mark.parametrize(
    ("uri", "is_server", "experiment"),
    [
        ("https://mlflow.invalid", True, "photos"),
        ("databricks", True, "/Shared/photos"),
        ("databricks://profile", True, "/Shared/photos"),
        ("arn:aws:sagemaker:us-east-1:123456789012:mlflow-tracking-server/ours", True, "photos"),
        ("azureml://region.invalid/mlflow/v1.0/subscriptions/1", True, "photos"),
        ("postgresql+psycopg://host.invalid/mlflow", False, "photos"),
        ("/data/mlruns", False, "photos"),
    ],
)
def test_a_server_chooses_where_artifacts_go_and_gets_a_valid_name(uri, is_server, experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    store = Store.of(Location.of(tmp_path))
    assert store.artifacts == (None if is_server else str(tmp_path / "mlflow-artifacts"))
    assert store.experiment_name("photos") == experiment
    assert store.experiment_name("/Users/me/photos") == "/Users/me/photos"
