import json
import socket
import subprocess

import csan_dist
from csan_dist.tracking.store import Store
from data_loaders.storage import Location
from tests.support import CSAN, SMALL, as_flags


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


def test_runs_started_together_on_a_fresh_store_all_arrive(dataset, tmp_path):
    command = [*CSAN, "train", dataset.location.path, "--storage", tmp_path, "--json", *as_flags(SMALL)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    results = [json.loads(process.communicate()[0]) for process in processes]
    assert sorted(result["model_uri"] for result in results) == [f"models:/blobs-csan/{n}" for n in (1, 2, 3)]
