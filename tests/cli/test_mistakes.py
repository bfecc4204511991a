"""Each command meets wrong paths, types and sizes with a line that names the cause, and leaves all as it was."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import csan_dist
from csan_dist import UserError
from csan_dist.cli.app import main
from tests.support import CSAN, SMALL, csan, make_dataset, wait_for

PATH_TAKERS = [
    "import {} --out new",
    "import ds --splits {} --out new",
    "extract {} --out new",
    "inspect {}",
    "train {}",
    "train ds --config {}",
    "evaluate {} ds",
    "evaluate runs/r {}",
    "tune ds --campaign {}",
    "compare ds --folds {}",
    "report {}",
    "promote {}",
    "index runs/r {} --out new",
    "search {} --id id0 --from text",
    "search index --features {} --from text",
    "cluster-images ds -k 3 --tags {} --out new.csv",
]
HUGE = "9" * 30


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workplace")
    data = make_dataset(folder / "ds").location.path
    run = csan_dist.train(data, settings=SMALL, name="r", storage=folder / "runs")
    csan_dist.build_index(run.model, data, folder / "index")
    (folder / "hollow").mkdir()
    (folder / "noise.bin").write_bytes(np.random.default_rng(0).bytes(999))
    (folder / "loop").symlink_to("loop")
    return folder


@pytest.fixture
def refusal(workplace, monkeypatch, capsys):
    monkeypatch.chdir(workplace)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    def run(line):
        before = contents()
        monkeypatch.setattr(sys, "argv", ["csan", *shlex.split(line)])
        with pytest.raises(SystemExit) as ending:
            main()
        message = capsys.readouterr().err
        assert ending.value.code == 2 and message.count("\n") <= 2 and contents() == before, message
        return message

    return run


@pytest.mark.parametrize("line", PATH_TAKERS)
def test_wrong_paths_are_named(refusal, line):
    for path in ("missing", "hollow", "noise.bin", "loop"):
        assert path in refusal(line.format(path))
    assert "is empty" in refusal(line.format("''"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("import ds --out noise.bin/new", "is a file"),
        ("import ds --out=", "after --out= is empty"),
        ("train ds --storage noise.bin/new", "is a file"),
        ("train ds --storage s3://", "names no bucket"),
        (f"train ds --workers {HUGE}", "1 to 192"),
        (f"train ds --set hidden={HUGE}", "16384"),
        (f"extract hollow --out new --workers {HUGE}", "1 to 10,000"),
        (f"tune ds --trials {HUGE}", "10000"),
        (f"compare ds --seeds {HUGE}", "1 to 100"),
        ("index runs/r ds --out index", "already exists"),
        ("report r --out hollow", "is a folder"),
        ("sync --storage missing", "no runs"),
    ],
)
def test_absurd_requests_are_refused(refusal, line, cause):
    assert cause in refusal(line)


@pytest.mark.parametrize(
    ("variable", "value", "line", "cause"),
    [
        ("MLFLOW_TRACKING_URI", "sqlite:///noise.bin", "promote models:/m/1", "noise.bin is damaged"),
        ("MLFLOW_TRACKING_URI", "mlflow://here", "evaluate models:/m/1 ds", "Cannot open the MLflow store"),
        ("RAY_ADDRESS", "http://127.0.0.1:8265", "train ds --workers 2", "only takes jobs"),
    ],
)
def test_a_wrong_environment_is_named(refusal, monkeypatch, variable, value, line, cause):
    monkeypatch.setenv(variable, value)
    assert cause in refusal(line)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: csan_dist.train("ds", settings="lr=1"), "settings='lr=1'"),
        (lambda: csan_dist.compare("ds"), "datasets='ds'"),
        (lambda: csan_dist.evaluate(None, "ds"), "model=None"),
        (lambda: csan_dist.import_dataset(np.ones((2, 2)), "new"), "sources=array"),
        (lambda: csan_dist.search("index", id="id0", modality="text", k=2.5), "whole number"),
        (lambda: csan_dist.mean_average_precision([["a"]], [[1], [1, 2]], [1], [1, 1]), "rows of numbers"),
    ],
)
def test_python_arguments_of_the_wrong_type_are_named(workplace, monkeypatch, call, cause):
    monkeypatch.chdir(workplace)
    with pytest.raises(UserError, match=cause):
        call()


def test_a_k_beyond_any_gallery_means_all_of_it(workplace):
    scores = csan_dist.evaluate(workplace / "runs/r", workplace / "ds", k=[np.int64(3), int(HUGE)])
    assert scores.i2t.map_at[int(HUGE)] == pytest.approx(scores.map_i2t)


def test_a_model_too_large_for_the_memory_is_refused(storage, tmp_path):
    wide = make_dataset(tmp_path / "wide", shard_bytes=1 << 26, rows=(8, 4, 4), dims=(100_000, 100_000))
    if psutil.virtual_memory().total > 320e9:
        pytest.skip("it fits here")
    with pytest.raises(UserError, match="needs over 320 GB"):
        csan_dist.train(wide.location.path, method="cca", storage=storage)


def test_an_interrupt_while_ray_starts_leaves_no_process(workplace, tmp_path):
    command = [*CSAN, "train", workplace / "ds", "--workers", "2", "--storage", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        driver = psutil.Process(process.pid)
        wait_for(lambda: len(driver.children(recursive=True)) >= 4)
        family = driver.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in family), seconds=20)


def test_an_ascii_locale_prints_any_name(workplace, tmp_path):
    shutil.copytree(workplace / "ds", tmp_path / "ds")
    manifest = tmp_path / "ds/manifest.json"
    manifest.write_text(manifest.read_text().replace('"notes": []', '"notes": ["caf\\u00e9"]'))
    assert "caf\u00e9" in csan("inspect", tmp_path / "ds", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_running_out_of_memory_is_named(workplace, storage):
    with pytest.raises(UserError, match="ran out of memory"):
        csan_dist.train(workplace / "ds", storage=storage, settings=SMALL, on_epoch=lambda _: torch.empty(2**58))
