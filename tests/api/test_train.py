"""Whole runs in this process, recorded in a real MLflow database."""

import dataclasses
import json
import signal
import subprocess
import sys

import numpy as np
import pytest

import csan_dist
from csan_dist import UserError
from csan_dist.tracking.store import Store
from data_loaders.common.storage import Location
from tests.support import CSAN, SMALL, as_flags, csan, make_dataset, make_items, wait_for, weights_of


def train(dataset, storage, settings=None, **options):
    return csan_dist.train(dataset.location.path, storage=storage, settings=SMALL | (settings or {}), **options)


def client_of(storage):
    return Store.of(Location.of(storage)).client()


def interrupt_at(number):
    def on_epoch(epoch):
        if epoch.epoch == number:
            raise KeyboardInterrupt

    return on_epoch


def test_a_run_is_recorded_and_its_model_gives_the_logged_map(dataset, storage, tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    result = train(dataset, storage, {"epochs": 12})
    client = client_of(storage)
    run = client.get_run(result.run_id)

    assert result.test.map > result.test.chance + 0.3
    assert result.best_epoch == max(result.history, key=lambda epoch: (epoch.val_map, epoch.epoch)).epoch
    assert result.val.map == pytest.approx(result.history[result.best_epoch - 1].val_map, abs=1e-4)
    assert run.info.status == "FINISHED"
    assert run.data.params["data_fingerprint"] == dataset.manifest.fingerprint
    assert run.data.params["hidden"] == "16"
    for name in (
        "val_map",
        "pairs_per_second",
        "peak_memory_mb",
        *(f"loss_{term}" for term in result.history[0].losses),
    ):
        assert [point.step for point in client.get_metric_history(result.run_id, name)] == [
            e.epoch for e in result.history
        ]
    assert result.model_uri == "models:/blobs-csan/1"
    for model in (result.model, result.model_uri, "models:/blobs-csan/latest", f"runs:/{result.run_id}/model"):
        assert csan_dist.evaluate(model, dataset.location.path, storage=storage).map == run.data.metrics["test_map"]
    assert not list((tmp_path / "cwd").iterdir())
    assert not [file for file in storage.rglob("*") if file.suffix in (".pkl", ".pt", ".pth", ".pickle")]


def test_test_rows_have_no_say_in_the_model(storage, tmp_path):
    pairs = make_items()
    spoilt = dataclasses.replace(pairs, image=np.where((pairs.splits == "test")[:, None], 1e3, pairs.image))
    datasets = [make_dataset(tmp_path / name, pairs=source) for name, source in (("a", pairs), ("b", spoilt))]
    first, second = (train(dataset, storage) for dataset in datasets)
    assert weights_of(first.model) == weights_of(second.model)
    assert first.test.map > second.test.map


def test_training_stops_when_validation_stops_improving(dataset, storage):
    result = train(dataset, storage, {"epochs": 500, "patience": 2})
    assert len(result.history) == result.best_epoch + 2 < 500


def test_a_loss_that_is_not_finite_stops_the_run_and_names_the_term(storage, tmp_path):
    dataset = make_dataset(tmp_path / "huge", scale=1e30)
    with pytest.raises(UserError, match=r"step 1 of epoch 1: .*semantic = (inf|nan)"):
        train(dataset, storage, recipe="paper", name="run")
    client = client_of(storage)
    (run,) = client.search_runs([client.get_experiment_by_name("huge").experiment_id])
    assert run.info.status == "FAILED"
    assert not (storage / "run" / "model").exists()


def test_a_name_continues_its_run_from_the_newest_whole_checkpoint(dataset, storage, monkeypatch):
    monkeypatch.setenv("CSAN_CHECKPOINT_SECONDS", "0")
    settings = {"epochs": 12, "patience": 12}
    undisturbed = train(dataset, storage, settings)
    with pytest.raises(KeyboardInterrupt):
        train(dataset, storage, settings, name="run", on_epoch=interrupt_at(9))
    run_id = json.loads((storage / "run" / "mlflow.json").read_text())["run_id"]
    assert client_of(storage).get_run(run_id).info.status == "KILLED"
    older, newest = sorted((storage / "run" / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-100])

    result = train(dataset, storage, settings, name="run")
    assert result.resumed_from_epoch == int(older.stem)
    assert weights_of(result.model) == weights_of(undisturbed.model)
    assert [epoch.losses for epoch in result.history] == [epoch.losses for epoch in undisturbed.history]
    assert result.run_id == run_id
    assert [point.step for point in client_of(storage).get_metric_history(run_id, "val_map")] == list(range(1, 13))
    assert train(dataset, storage, settings, name="run", on_epoch=interrupt_at(1)) == result


def test_a_name_refuses_other_settings_or_data(dataset, storage, tmp_path):
    train(dataset, storage, name="run")
    with pytest.raises(UserError, match=r"alpha was 1\.5, now 2\.0"):
        train(dataset, storage, {"alpha": 2}, name="run")
    with pytest.raises(UserError, match="data_fingerprint was"):
        train(make_dataset(tmp_path / "other", seed=1), storage, name="run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"alpah": 1}}, "Did you mean 'alpha'"),
        ({"settings": {"lr": "fast"}}, "Bad setting lr=fast"),
        ({"settings": {"lr": "nan"}}, "Bad setting lr"),
        ({"settings": {"hidden": 10**9}}, "less than or equal"),
        ({"method": "csna"}, "Did you mean 'csan'"),
        ({"name": "../away"}, "A run's name"),
        ({"name": "mlflow.db"}, "A run's name"),
        ({"register": "a/b"}, "registered model's name"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "Ask for 1 to"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(dataset, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        train(dataset, tmp_path / "runs", **options)
    assert not (tmp_path / "runs").exists()


def test_a_name_never_lands_on_another_folder(dataset, storage):
    (storage / "photos").mkdir()
    (storage / "photos" / "cat.jpg").touch()
    with pytest.raises(UserError, match="is not a run"):
        train(dataset, storage, name="photos")


def test_arguments_win_over_the_config_file(dataset, storage, tmp_path):
    (tmp_path / "config.yaml").write_text("Method: DSCMR\nlr: 1e-3\nepochs: 9\n", encoding="utf-8-sig")
    result = train(dataset, storage, config=tmp_path / "config.yaml")
    assert (result.model_uri, result.settings["lr"], result.settings["epochs"]) == ("models:/blobs-dscmr/1", 1e-3, 4)


def test_a_damaged_or_mismatched_model_is_refused(dataset, storage, tmp_path):
    result = train(dataset, storage, name="run")
    with pytest.raises(UserError, match="12-dimensional image features"):
        csan_dist.evaluate(result.model, make_dataset(tmp_path / "wide", dims=(13, 7)).location.path)
    with pytest.raises(UserError, match="alias"):
        csan_dist.load_model("models:/blobs-csan@nobody", storage=storage)
    (storage / "run" / "model" / "weights.safetensors").write_bytes(weights_of(result.model)[:-1] + b"x")
    with pytest.raises(UserError, match="damaged"):
        csan_dist.load_model(result.model)


def test_loading_a_model_folder_imports_neither_ray_nor_mlflow(dataset, storage):
    code = "import sys, csan_dist; csan_dist.load_model(sys.argv[1]); print({'ray', 'mlflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, train(dataset, storage).model], text=True) == "set()\n"


def test_the_command_reports_a_mistake_without_a_traceback(tmp_path):
    done = csan("train", tmp_path / "nothing", "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (
        2,
        "",
        f"Error: There is no dataset at {tmp_path}/nothing.\n",
    )


def test_a_live_run_is_not_joined_and_sigterm_ends_it_cleanly(dataset, storage):
    endless = {"epochs": 100_000, "patience": 100_000}
    command = [*CSAN, "train", dataset.location.path, "--storage", storage, "--name", "run", *as_flags(SMALL | endless)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for((storage / "run" / "journal" / "000002.json").exists)
            with pytest.raises(UserError, match=f"in use by process {process.pid}"):
                train(dataset, storage, endless, name="run")
        finally:
            process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert json.loads((storage / "run" / "outcome.json").read_text())["status"] == "KILLED"
    assert not list((storage / "run" / "lease").iterdir())
