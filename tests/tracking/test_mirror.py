import json
import socket
import subprocess

import pytest

import csan_dist
from csan_dist.tracking.store import Store
from data_loaders.common.storage import Location
from tests.support import CSAN, SMALL, as_flags, csan


def test_training_outlives_a_dead_server_and_sync_replays_it_once(dataset, storage, monkeypatch, caplog):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{closed_port.getsockname()[1]}")
        result = csan_dist.train(dataset.location.path, storage=storage, settings=SMALL, name="run")
    assert result.run_id is None
    assert "csan sync" in caplog.text
    assert "hunter2" not in caplog.text
    assert not any(b"hunter2" in file.read_bytes() for file in storage.rglob("*") if file.is_file())

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    run_id = csan_dist.sync(storage).runs["run"]
    assert csan_dist.sync(storage).runs == {}
    (storage / "run" / "mlflow.json").unlink()  # As if the process had died before noting what it sent.
    assert csan_dist.sync(storage).runs == {"run": run_id}

    client = Store.of(Location.of(storage)).client()
    assert [point.value for point in client.get_metric_history(run_id, "val_map")] == [
        e.val_map for e in result.history
    ]
    assert [point.value for point in client.get_metric_history(run_id, "test_map")] == [result.test.map]
    assert len(client.search_model_versions()) == 1


@pytest.mark.slow
def test_runs_started_together_on_a_fresh_store_all_arrive(dataset, tmp_path):
    command = [*CSAN, "train", dataset.location.path, "--storage", tmp_path, "--json", *as_flags(SMALL)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    results = [json.loads(process.communicate()[0]) for process in processes]
    assert sorted(result["model_uri"] for result in results) == [f"models:/blobs-csan/{n}" for n in (1, 2, 3)]


def train(dataset, storage, name, **options):
    return csan_dist.train(dataset.location.path, storage=storage, settings=SMALL, name=name, **options)


def test_what_was_deleted_in_mlflow_stays_so_and_holds_nothing_back(dataset, storage):
    first, client = train(dataset, storage, "first"), Store.of(Location.of(storage)).client()
    client.delete_experiment(client.get_run(first.run_id).info.experiment_id)
    second = train(dataset, storage, "second")
    assert client.get_experiment(client.get_run(second.run_id).info.experiment_id).name == "blobs-2"
    (storage / "first" / "mlflow.json").unlink()
    assert csan_dist.sync(storage).runs == {}
    assert len(client.search_model_versions()) == 2


def test_sync_goes_past_a_damaged_run(dataset, storage):
    for name in "ab":
        train(dataset, storage, name)
        (storage / name / "mlflow.json").unlink()
    (storage / "a" / "outcome.json").write_text("{")
    with pytest.raises(csan_dist.UserError, match=r"Cannot send a .* is damaged.*\nRuns sent: 1. Not sent: 1"):
        csan_dist.sync(storage)
    assert (storage / "b" / "mlflow.json").exists()


def test_a_finished_run_is_registered_under_a_new_name_without_a_second_upload(dataset, storage):
    first = train(dataset, storage, "run", register="one")
    assert train(dataset, storage, "run").model_uri == "models:/one/1"
    again = train(dataset, storage, "run", register="two")
    assert (again.run_id, again.model_uri) == (first.run_id, "models:/two/1")
    assert len({version.source for version in Store.of(Location.of(storage)).client().search_model_versions()}) == 1


@pytest.mark.parametrize(("old", "new"), [("runs", "moved"), ("C# 100%25 why?", "a b?#%41")])
def test_a_storage_folder_may_have_any_name_and_be_moved(dataset, storage, tmp_path, old, new):
    first = train(dataset, storage.rename(tmp_path / old), "first")
    moved = (tmp_path / old).rename(tmp_path / new)
    assert csan_dist.evaluate(first.model_uri, dataset.location.path, storage=moved).map == first.test.map
    assert csan_dist.promote(train(dataset, moved, "second").model_uri, storage=moved).version == 2
    assert json.loads(csan("sync", "--storage", moved, "--json").stdout)["runs"] == {"first": first.run_id}
    assert [path.name for path in tmp_path.iterdir()] == [new]


def test_a_run_ends_finished_though_the_registry_is_down_and_sync_registers_it_later(dataset, storage, monkeypatch):
    client = Store.of(Location.of(storage)).client()
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        result = train(dataset, storage, "run")
        assert result.model_uri is None
        assert client.get_run(result.run_id).info.status == "FINISHED"
        with pytest.raises(csan_dist.UserError, match="Cannot send run"):
            csan_dist.sync(storage)
        assert client.get_run(result.run_id).info.status == "FINISHED"
    monkeypatch.delenv("MLFLOW_REGISTRY_URI")
    assert csan_dist.sync(storage).runs == {"run": result.run_id}
    assert [version.run_id for version in client.search_model_versions()] == [result.run_id]


def test_a_run_ends_finished_though_its_files_cannot_be_uploaded(dataset, storage):
    (storage / "mlflow-artifacts").write_text("A file is in the way.")
    result = train(dataset, storage, "run")
    assert Store.of(Location.of(storage)).client().get_run(result.run_id).info.status == "FINISHED"
