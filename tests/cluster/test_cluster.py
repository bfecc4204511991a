"""Jobs on two nodes, from S3 into MLflow, through faults. The last test takes the second node down for good."""

import json
import os
import subprocess
import time

import psutil
import pyarrow.fs
import pytest
import requests

import csan_dist
from csan_dist.tracking.store import Store
from csan_dist.training.records import TrainingFolder
from data_loaders.common.storage import Location
from data_loaders.datasets.writer import write_dataset
from tests.cluster.jobs import Job, processes_on, workers_on
from tests.support import SMALL, as_flags, csan, make_items, wait_for, weights_of

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

DATA, RUNS, EPOCHS = "s3://csan/data", "s3://csan/runs", 100
SETTINGS = SMALL | {"epochs": EPOCHS, "patience": EPOCHS}


@pytest.fixture(scope="module")
def submit(servers):
    write_dataset(make_items(rows=(300, 41, 40)), Location.of(DATA), shard_bytes=4000)

    def train(name, workers=2, storage=RUNS, dataset=DATA):
        options = ["--storage", storage, "--name", name, "--workers", workers, *as_flags(SETTINGS)]
        return Job(servers, "train", dataset, *options)

    return train


@pytest.fixture(scope="module")
def undisturbed(submit):
    job = submit("undisturbed")
    job.wait_until(lambda: workers_on(1) and workers_on(2))
    return job, job.result()


def folder(name):
    return TrainingFolder(Location.of(RUNS) / name)


def checkpoints(name):
    return folder(name).checkpoints.names()


def assert_whole(result, same_as=None):
    """One finished MLflow run, with each epoch once, and a registered model."""
    client = Store.of(Location.of(RUNS)).client()
    experiment = client.get_experiment_by_name("data").experiment_id
    (run,) = client.search_runs([experiment], f"attributes.run_name = '{result['name']}'")
    assert (run.info.run_id, run.info.status) == (result["run_id"], "FINISHED")
    assert [epoch["epoch"] for epoch in result["history"]] == list(range(1, EPOCHS + 1))
    assert sorted(point.step for point in client.get_metric_history(run.info.run_id, "val_map")) == list(
        range(1, EPOCHS + 1)
    )
    assert csan_dist.evaluate(result["model_uri"], DATA).map == pytest.approx(run.data.metrics["test_map"], abs=1e-6)
    if same_as:
        assert csan_dist.load_model(result["model"]).card == csan_dist.load_model(same_as["model"]).card
        assert [epoch["losses"] for epoch in result["history"]] == [epoch["losses"] for epoch in same_as["history"]]


def seconds_to_resume(name, fault_time):
    """To the end of the first epoch after the restart, which is a fraction of a second past its first step."""
    return next((round(epoch.time - fault_time, 1) for epoch in folder(name).journal() if epoch.attempt_from), None)


def test_requests_without_the_token_or_password_are_refused(servers):
    jobs, runs = (
        f"{os.environ['RAY_API_SERVER_ADDRESS']}/api/jobs/",
        f"{servers.mlflow_url}/api/2.0/mlflow/experiments/get?experiment_id=0",
    )
    assert requests.get(jobs).status_code == requests.get(runs).status_code == 401
    assert requests.get(jobs, headers={"Authorization": "Bearer wrong"}).status_code == 403
    assert requests.get(runs, auth=("admin", "wrong")).status_code == 401
    assert requests.get(jobs, headers={"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}).ok
    assert requests.get(runs, auth=("admin", servers.secrets[0])).ok


def test_a_job_trains_across_both_nodes_from_s3_and_leaks_no_credential(servers, undisturbed):
    job, result = undisturbed
    assert_whole(result)
    assert result["test"]["map"] > result["test"]["chance"] + 0.3
    bucket = Location.of("s3://csan")
    files = bucket.filesystem.get_file_info(pyarrow.fs.FileSelector(bucket.path, recursive=True))
    stored = {file.path: Location(bucket.filesystem, file.path, "s3").read() for file in files if file.is_file}
    run = Store.of(bucket).client().get_run(result["run_id"])
    written = stored | {"log": job.log.encode(), "MLflow run": str(run).encode()}
    assert [place for place, text in written.items() for secret in servers.secrets if secret.encode() in text] == []


def test_an_index_on_s3_answers(undisturbed):
    csan_dist.promote(undisturbed[1]["model"])
    csan_dist.build_index("models:/data-csan@champion", DATA, "s3://csan/index")
    assert csan_dist.search("s3://csan/index", id="id0", modality="image", k=1).results[0].label == "class 0"


def test_a_second_user_is_told_what_they_lack(servers, undisturbed, tmp_path, monkeypatch, caplog):
    from mlflow.server import get_app_client

    users = get_app_client("basic-auth", os.environ["MLFLOW_TRACKING_URI"])
    admin = Store.of(Location.of(RUNS)).client()
    experiment = admin.get_experiment_by_name("data").experiment_id
    users.create_user("ada", "a-long-password")
    users.grant_user_permission("ada", "experiment", experiment, "EDIT")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", servers.mlflow_url.replace("//", "//ada:a-long-password@"))
    refused = csan_dist.train(DATA, storage=tmp_path, name="ada", settings=SMALL)
    assert refused.model_uri is None and "your own --experiment and --register" in caplog.text
    users.grant_user_permission("ada", "registered_model", "data-csan", "EDIT")
    assert csan_dist.sync(tmp_path).runs == {"ada": refused.run_id}
    assert len(admin.search_logged_models([experiment], f"source_run_id = '{refused.run_id}'")) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"storage": "runs"}, "goes with the job"),
        ({"storage": "/var/tmp/only-on-the-head"}, "10.77.0.12 cannot see the storage"),
        ({"workers": 4}, "4 workers need 4 CPUs, but the cluster has at most 2"),
    ],
)
def test_what_cannot_work_is_refused_before_training(submit, options, message):
    job = submit("refused", **options)
    assert job.exit_status() == 2
    assert message in job.log
    assert not folder("refused").exists()


def test_a_killed_worker_and_a_kill_during_a_checkpoint_upload(servers, submit, undisturbed, record_property):
    job = submit("killed")
    job.wait_until(lambda: checkpoints("killed"))
    workers_on(2)[0].kill()
    killed_at = time.time()
    before = checkpoints("killed")[-1]
    job.wait_until(lambda: checkpoints("killed")[-1] > before and seconds_to_resume("killed", killed_at))
    record_property("seconds from a killed worker to the next epoch's end", seconds_to_resume("killed", killed_at))

    servers.s3.stall_next(rb"PUT /csan/runs/killed/checkpoints/")
    job.wait_until(servers.s3.stalled.is_set)
    whole = checkpoints("killed")[-1]
    for worker in workers_on(1) + workers_on(2):
        worker.kill()
    result = job.result()
    assert result["resumed_from_epoch"] == int(whole[:6])
    assert_whole(result, same_as=undisturbed[1])


def test_a_killed_driver_and_a_truncated_newest_checkpoint(submit, undisturbed):
    job = submit("driver")
    job.wait_until(lambda: len(checkpoints("driver")) >= 2)
    for driver in processes_on(1, "csan_dist"):
        driver.kill()
    assert job.exit_status() != 0
    wait_for(lambda: not workers_on(1) + workers_on(2))
    older, newest = (folder("driver").checkpoints / name for name in checkpoints("driver")[-2:])
    newest.write(newest.read()[:-1000])
    result = submit("driver").result()
    assert result["resumed_from_epoch"] == int(older.name[:6])
    assert_whole(result, same_as=undisturbed[1])


def test_mlflow_down_for_a_minute_and_s3_for_twenty_seconds(servers, submit, undisturbed):
    job = submit("outage")
    job.wait_until(lambda: checkpoints("outage") and folder("outage").mirrored())
    with servers.mlflow.down():
        back_at = time.monotonic() + 60
        with servers.s3.down():
            time.sleep(20)
        result = job.result()
        time.sleep(max(0, back_at - time.monotonic()))
    assert result["model_uri"] is None
    assert list(csan_dist.sync(RUNS).runs) == ["outage"]
    assert_whole(result | {"model_uri": folder("outage").mirrored().model_uri}, same_as=undisturbed[1])


def test_a_stopped_job_leaves_no_process(submit):
    job = submit("stopped")
    job.wait_until(lambda: checkpoints("stopped"))
    job.stop()
    wait_for(lambda: job.has_ended() and not processes_on(1, "csan_dist", "ray::Train") + workers_on(1) + workers_on(2))
    assert not folder("stopped").is_finished()


def test_a_campaign_runs_as_a_job(servers, submit):
    result = Job(servers, "tune", DATA, "--storage", RUNS, "--trials", 4, *as_flags(SMALL)).result()
    assert result["trials"] == 4
    assert csan_dist.evaluate(result["model_uri"], DATA).map == pytest.approx(result["test"]["map"], abs=1e-6)


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("CSAN_CHECKPOINT_SECONDS", "0.2")
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=500k", "tmpfs", disk], check=True)
    try:
        command = ["train", dataset.location.path, "--name", "full", "--json", *as_flags(SETTINGS), "--storage"]
        failed = csan(*command, disk)
        assert failed.returncode == 2
        assert "No space left on device" in failed.stderr.splitlines()[-1]
        assert "Traceback" not in failed.stderr
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        resumed, expected = (json.loads(csan(*command, storage).stdout) for storage in (disk, tmp_path / "roomy"))
        assert resumed["resumed_from_epoch"]
        assert weights_of(resumed["model"]) == weights_of(expected["model"])
    finally:
        subprocess.run(["umount", disk], check=True)


def test_an_elastic_run_outlives_its_second_node(submit, record_property):
    job = submit("elastic", workers="1-2")
    job.wait_until(lambda: checkpoints("elastic"))
    subprocess.run(["ip", "link", "set", "node2", "down"], check=True)  # So that its peers hear nothing of its end.
    lost_at = time.time()
    psutil.Process(int(os.environ["TWO_NODES_PID_2"])).kill()
    result = job.result()
    assert [result["history"][place]["workers"] for place in (0, -1)] == [2, 1]
    assert_whole(result)
    record_property("seconds from a lost node to the next epoch's end", seconds_to_resume("elastic", lost_at))
