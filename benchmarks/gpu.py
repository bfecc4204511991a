"""Extraction, the training steps and evaluation on a GPU, each beside plain eager PyTorch in float32.

It needs no Ray, MLflow, download or data. Without a GPU it runs at a small size, which only shows that it works.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import gpu_evaluation, gpu_extraction, gpu_steps, harness
from benchmarks.gpu_results import Result
from csan_dist.runtime.devices import local_device

GOAL = 3
"""How many times as fast as plain PyTorch each part is meant to be on a GPU."""


def measure(device: torch.device, scratch: Path) -> Iterator[Result]:
    yield from gpu_extraction.measure(device, scratch)
    yield gpu_evaluation.measure(device, scratch)
    for cuda_graphs in ("off", "on") if device.type == "cuda" else ("off",):
        for recipe in ("default", "paper"):
            yield gpu_steps.measure(device, recipe, cuda_graphs)


def main(scratch: Path) -> None:
    """Prints each row as soon as it is measured, and fails if any result differs from the CPU's."""
    device, disagreeing = local_device(), []
    on_gpu = device.type == "cuda"

    def rows() -> Iterator[list[str]]:
        for result in measure(device, scratch):
            if not result.agrees:
                disagreeing.append(result.name)
            speed_up = result.plain_seconds / result.seconds
            times = [f"{seconds * 1e3:,.2f}" for seconds in (result.plain_seconds, result.seconds)]
            verdict = ("met" if speed_up >= GOAL else "MISSED") if on_gpu else "needs a GPU"
            agreement = f"{result.difference}: {'agrees' if result.agrees else 'DIFFERS'}"
            yield [result.name, *times, f"{speed_up:.2f}x", verdict, agreement]

    where = torch.cuda.get_device_name(device) if on_gpu else "the CPU, at a small size"
    title = f"On {where}, with {torch.get_num_threads()} threads and torch {torch.__version__}"
    header = ["Measure", "Plain, ms", "Ours, ms", "Speed-up", f"Goal of {GOAL}x", "Against plain float32 on the CPU"]
    harness.print_table(title, header, rows())
    if disagreeing:
        sys.exit(f"These differ from the CPU's results: {'; '.join(disagreeing)}.")
