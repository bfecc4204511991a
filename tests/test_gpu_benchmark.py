"""`python -m benchmarks --only gpu`, at the size that it has on a CPU. No time is judged."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import gpu, gpu_steps
from csan_dist.training.optimiser import AdamW

WITHOUT_RAY_OR_MLFLOW = """
import runpy, sys
sys.modules.update(ray=None, mlflow=None)
runpy.run_module("benchmarks", run_name="__main__")
"""


@pytest.mark.slow
def test_it_runs_without_ray_mlflow_or_downloads(tmp_path):
    variables = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", WITHOUT_RAY_OR_MLFLOW, "--only", "gpu"]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[1], env=os.environ | variables, text=True)
    rows = [line for line in table.splitlines() if line.endswith("agrees |")]
    for row, measure in zip(rows, ["images", "texts", "MAP", "default recipe", "paper recipe"], strict=True):
        assert measure in row and "needs a GPU" in row


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_it_fails_if_the_steps_leave_the_weights_alone(recipe, monkeypatch, tmp_path):
    monkeypatch.setattr(AdamW, "step", lambda self, lr: None)
    monkeypatch.setattr(gpu, "measure", lambda *_: [gpu_steps.measure(torch.device("cpu"), recipe, "off")])
    with pytest.raises(SystemExit, match=f"differ from the CPU's results: Step of the {recipe}"):
        gpu.main(tmp_path)
