"""Campaigns and comparisons on a real Ray, recorded in a real MLflow database."""

import contextlib
import dataclasses
import subprocess

import numpy as np
import psutil
import pytest
import ray
import torch
from ray.util.state import list_actors

import csan_dist
from csan_dist.runtime.placement import Placement
from csan_dist.runtime.session import environment, ray_session
from csan_dist.tracking.store import Store
from csan_dist.training.gradient_trainer import GradientTrainer
from csan_dist.training.records import TrainingFolder
from csan_dist.training.request import make_spec
from csan_dist.tuning.campaign import load_campaign
from csan_dist.tuning.on_ray import run_trials
from csan_dist.tuning.records import ComparisonFolder
from csan_dist.tuning.search import CampaignSearch
from csan_dist.tuning.trial import CROWDED_OUT
from data_loaders.common.storage import Location
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset
from tests.support import CSAN, SMALL, as_flags, make_captioned, make_dataset, make_items, wait_for


@pytest.fixture(scope="module")
def cluster():
    with environment({"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 1}'}), ray_session(dashboard=True):
        yield


def campaign_file(folder, text):
    (folder / "campaign.yaml").write_text(text)
    return folder / "campaign.yaml"


def children_in_mlflow(storage, run_id):
    client = Store.of(Location.of(storage)).client()
    parent = client.get_run(run_id)
    runs = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{run_id}'")
    return client, parent, sorted(runs, key=lambda run: run.info.run_name)


@pytest.mark.slow
def test_a_killed_campaign_resumes_with_no_trial_lost_or_repeated(dataset, storage, request):
    settings = SMALL | {"epochs": 12}
    command = [*CSAN, "tune", dataset.location.path, "--storage", storage, "--name", "c", "--trials", "9"]
    with subprocess.Popen([*command, *as_flags(settings)]) as process:
        try:
            wait_for((storage / "c/trials/0003/outcome.json").exists, seconds=300)
        finally:
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
    ended = {file: file.read_bytes() for file in storage.glob("c/trials/*/outcome.json")}
    assert 1 <= len(ended) < 9

    request.getfixturevalue("cluster")
    result = csan_dist.tune(dataset.location.path, storage=storage, name="c", trials=9, settings=settings)
    assert {file: file.read_bytes() for file in ended} == ended
    trials = TrainingFolder(Location.of(storage / "c")).children()
    assert len({trial.spec().settings["lr"] for trial in trials}) == result.trials == 9
    _, _, children = children_in_mlflow(storage, result.run_id)
    assert [child.info.status for child in children] == [trial.outcome().status for trial in trials]
    assert {child.info.status for child in children} == {"FINISHED", "KILLED"}
    assert len(trials[0].journal()) == 12
    assert result.val.map >= result.starting_val_map


def test_a_diverged_trial_ends_alone_and_only_the_winner_sees_test(cluster, storage, tmp_path):
    pairs = make_items()
    hostile = Labels(("<script>alert(1)</script>", r"$\frac{$", "_c", "d"), pairs.labels.codes)
    data = make_dataset(tmp_path / "data", pairs=dataclasses.replace(pairs, labels=hostile)).location.path
    file = campaign_file(
        tmp_path, "prune: false\nsearch:\n  lr: {grid: [1e30, 0.02]}\n  alpha: {grid: [1]}\n  beta: {grid: [0]}"
    )
    result = csan_dist.tune(data, campaign=file, storage=storage, settings=SMALL | {"kernel": "off"}, name="c")

    client, parent, children = children_in_mlflow(storage, result.run_id)
    assert [child.info.status for child in children] == ["FINISHED", "FAILED", "FINISHED"]
    assert "not finite" in children[1].data.tags["csan.error"]
    assert not [name for child in children for name in child.data.metrics if name.startswith("test")]
    assert parent.data.metrics["test_map"] == result.test.map
    assert result.val.map == max(child.data.metrics.get("best_val_map", 0) for child in children)
    assert result.best["lr"] == 0.02
    assert [version.run_id for version in client.search_model_versions()] == [result.run_id]
    again = csan_dist.train(data, config=result.config, storage=storage)
    assert again.val.map == pytest.approx(result.val.map, abs=1e-3)

    csan_dist.report("c", storage=storage, out=tmp_path / "copy.html")
    page = (tmp_path / "copy.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 5
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert {file.path for file in client.list_artifacts(result.run_id)} >= {"report.html", "best.yaml"}


@pytest.mark.slow
def test_a_stopped_two_worker_trial_frees_its_workers_for_the_next(cluster, dataset, storage, tmp_path):
    file = campaign_file(tmp_path, "workers: 2\nsearch:\n  lr: {grid: [1e-9, 0.02]}")
    settings = SMALL | {"kernel": "off", "epochs": 100, "patience": 100, "lr": 0.01}
    csan_dist.tune(dataset.location.path, campaign=file, storage=storage, settings=settings, name="c")
    _, stopped, following = TrainingFolder(Location.of(storage / "c")).children()
    assert stopped.outcome().pruned
    assert {epoch.workers for trial in (stopped, following) for epoch in trial.journal()} == {2}
    wait_for(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], seconds=60)


def test_a_trial_that_runs_out_on_a_shared_gpu_is_retried_on_a_whole_one_and_only_once(cluster, dataset, tmp_path):
    class ImitatedGpu(Placement):
        """It computes on the CPU, and has room for a hidden width of 100."""

        def worker_device(self):
            share = ray.get_runtime_context().get_assigned_resources()["GPU"]

            def run_epoch(trainer, epoch):
                if epoch == 2:
                    with (tmp_path / "attempts").open("a") as attempts:
                        print(trainer._settings.hidden, share, file=attempts)
                    if trainer._settings.hidden > 100 * share:
                        raise torch.OutOfMemoryError("CUDA out of memory.")
                return {}

            GradientTrainer.run_epoch = run_epoch
            return torch.device("cpu")

    def spec_with(point):
        return make_spec(dataset, settings=SMALL | {"kernel": "off"} | point)

    file = campaign_file(tmp_path, "gpu_share: 0.5\nprune: false\nsearch:\n  hidden: {grid: [80, 200]}")
    folder = TrainingFolder(Location.of(tmp_path / "c"))
    folder.adopt(spec_with({}))
    run_trials(load_campaign(file, {}, {}), folder, dataset, ImitatedGpu(1, 1, "gpu", True, True), spec_with)

    attempts = sorted(tuple(map(float, line.split())) for line in (tmp_path / "attempts").read_text().splitlines())
    assert attempts == [(16, 0.5), (80, 0.5), (80, 1), (200, 0.5), (200, 1)]
    trials = folder.children()
    assert [trial.outcome().status for trial in trials] == ["FINISHED", "FINISHED", "FAILED"]
    assert "ran out of memory" in trials[2].outcome().error
    assert [epoch.epoch for epoch in trials[1].journal()] == [1, 2, 3, 4]


def comparison_workers():
    return {actor.actor_id for actor in list_actors(filters=[("class_name", "=", "FanOutWorker")])}


def test_a_comparison_reports_its_runs_and_resumes(cluster, dataset, storage, tmp_path):
    splits = make_items().splits
    rows = [f"id{row};{splits[row]};{np.random.default_rng(row).choice(splits)}" for row in range(len(splits))]
    (tmp_path / "folds.csv").write_text("\n".join(["ID;a;b", *rows]))
    options = {"methods": ["sm", "cca:paper"], "seeds": 2, "folds": tmp_path / "folds.csv", "settings": {"epochs": 3}}
    earlier_workers = comparison_workers()
    first = csan_dist.compare([dataset.location.path], storage=storage, name="c", **options)
    assert len(comparison_workers() - earlier_workers) in (1, 2), "eight runs share a process for each CPU"

    runs = ComparisonFolder(Location.of(storage / "c")).children()
    best, other = sorted(first.rows, key=lambda row: -row.mean["map"])
    maps = [run.outcome().test.map for run in runs if run.spec().method == "sm"]
    assert (first.rows[0].mean["map"], first.rows[0].deviation["map"]) == pytest.approx(
        (np.mean(maps), np.std(maps, ddof=1))
    )
    assert len(set(maps)) == 4
    assert best.gap is None
    assert first.to_frame().loc[("blobs", "sm"), "mean_map"] == first.rows[0].mean["map"]
    assert other.gap[1] < other.gap[0] == pytest.approx(other.mean["map"] - best.mean["map"])

    written = [run.outcome().time for run in runs]
    for unfinished in (storage / "c", runs[0].location.path):
        TrainingFolder(Location.of(unfinished)).set_outcome(None)
    assert csan_dist.compare([dataset.location.path], storage=storage, name="c", **options) == first
    assert [run.outcome().time == time for run, time in zip(runs, written, strict=True)] == [False] + [True] * 7
    assert len(children_in_mlflow(storage, first.run_id)[2]) == 8
    assert "cca:paper" in Location.of(csan_dist.report(storage / "c").report).read().decode()


@pytest.mark.slow
def test_the_ablation_drops_one_term_at_a_time(cluster, dataset, storage):
    result = csan_dist.compare([dataset.location.path], ablate=True, seeds=1, settings=SMALL, storage=storage, name="c")
    settings = [run.spec().settings for run in TrainingFolder(Location.of(storage / "c")).children()]
    dropped = [[key for key, value in variant.items() if value == 0] for variant in settings]
    assert dropped == [[], ["adversarial"], ["alpha"], ["beta"], ["cross_r"], ["cross_s"]]
    assert result.rows[2].method == "csan without L_s"


def test_more_workers_than_the_cluster_has_are_refused_with_both_numbers(cluster, dataset, storage):
    devices = int(ray.cluster_resources()["CPU"])
    with pytest.raises(csan_dist.UserError, match=f"{devices + 1} workers .* at most {devices}"):
        csan_dist.train(dataset.location.path, workers=devices + 1, storage=storage)


def test_a_trials_config_holds_the_values_that_it_tries(dataset, tmp_path):
    campaign = load_campaign(campaign_file(tmp_path, "search:\n  lr: {grid: [0.02, 0.03]}"), {}, {})

    def spec_with(point):
        return make_spec(dataset, settings={"lr": 0.01} | point)

    folder = TrainingFolder(Location.of(tmp_path / "c"))
    folder.adopt(spec_with({}))
    search = CampaignSearch(campaign, folder, spec_with, max_running=lambda: 2)
    assert [search.suggest(trial) for trial in "abc"] == [
        {"name": "0000", "lr": 0.01},
        {"name": "0001", "lr": 0.02},
        None,
    ]
    search.on_trial_complete("a")
    assert search.suggest("c") == {"name": "0002", "lr": 0.03}


def test_crowded_out_trials_are_retried_once_they_fill_the_cluster_and_then_the_search_goes_on(dataset, tmp_path):
    folder = TrainingFolder(Location.of(tmp_path / "c"))
    folder.adopt(make_spec(dataset))
    search = CampaignSearch(
        load_campaign(None, {}, {}), folder, lambda point: make_spec(dataset, settings=point), lambda: 2
    )

    def run_all(result):
        names = []
        while search.has_more() and len(names) < 3:
            names.append(search.suggest("a")["name"])
            search.on_trial_complete("a", result)
        return names

    assert run_all({CROWDED_OUT: True}) == ["0000", "0001"]
    with search.retrying():
        assert run_all({}) == ["0000", "0001"]
    assert run_all({}) == ["0002", "0003", "0004"]


@pytest.mark.slow
def test_a_damaged_shard_stops_a_campaign_and_costs_it_no_trial(cluster, storage, tmp_path):
    data = make_dataset(tmp_path / "data").location.path
    shard = tmp_path / "data/train-00000.parquet"
    options = {"storage": storage, "name": "c", "trials": 4, "settings": SMALL}
    # One feature's bytes: the labels, which are read before any trial starts, stay whole.
    whole = shard.read_bytes()
    shard.write_bytes(whole.replace(make_items().image[0].tobytes(), bytes(48)))
    with pytest.raises(csan_dist.UserError, match=r"train-00000\.parquet is damaged.*\n.*--name c"):
        csan_dist.tune(data, **options)
    shard.write_bytes(whole)
    assert csan_dist.tune(data, **options).starting_val_map
    assert all(trial.journal() for trial in TrainingFolder(Location.of(storage / "c")).children())


@pytest.mark.parametrize(("labelled", "goal"), [(True, "both"), (False, "pair")])
def test_campaigns_and_comparisons_read_the_goal(cluster, storage, tmp_path, labelled, goal):
    data = make_dataset(tmp_path / "data", 1 << 20, make_captioned(labelled=labelled)).location.path
    options = {"storage": storage, "settings": {"epochs": 3}}
    tuned = csan_dist.tune(data, trials=2, **options)
    assert tuned.goal == goal and "temperature" in tuned.searched and tuned.best["lr"] <= 1e-3
    assert tuned.val.score(goal) >= tuned.starting_val_score and tuned.test.untrained
    assert make_spec(Dataset.open(data), config=tuned.config).settings == tuned.best

    rows = csan_dist.compare([data], methods=["csan", "cca"], head="hubness", seeds=1, name="c", **options).rows
    assert [(row.method, row.goal) for row in rows] == [("csan", goal), ("cca", goal), ("untrained", goal)]
    assert {run.spec().settings["head"] for run in ComparisonFolder(Location.of(storage / "c")).children()} == {
        "hubness"
    }
    assert rows[2].mean["mean_recall"] == tuned.test.untrained.mean_recall
    assert rows[2].gap.mean == pytest.approx(rows[2].mean["score"] - max(row.mean["score"] for row in rows))
