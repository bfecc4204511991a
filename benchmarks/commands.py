"""Commands as whole processes."""

import subprocess
import sys
from pathlib import Path

from benchmarks import harness


def csan(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "csan_dist", *map(str, arguments)], check=True, capture_output=True)


def main(wikipedia: Path, scratch: Path) -> None:
    helping = harness.median_seconds(lambda: csan("--help"), 5)
    # The warm-up run creates the MLflow store.
    training = harness.median_seconds(lambda: csan("train", wikipedia, "--storage", scratch / "runs"), 3)
    rows = [
        harness.target_row("`csan --help`, seconds", helping, f"{helping:.2f}", under=0.5),
        harness.target_row("`csan train` on Wikipedia, seconds", training, f"{training:.1f}", under=15),
    ]
    harness.print_table("Commands", harness.TARGET_HEADER, rows)
