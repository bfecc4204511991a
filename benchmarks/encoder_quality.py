"""What the fast path does to the scores, and how the default encoder compares with its predecessor."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import csan_dist
from benchmarks import harness, quality
from csan_dist.encoders import Precision
from csan_dist.evaluation.scores import Scores
from csan_dist.models.scoring import score_model
from data_loaders.datasets.reader import Dataset

SIGLIP, SIGLIP_2 = "google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"
ENCODINGS: list[tuple[str, Precision]] = [(SIGLIP_2, "float32"), (SIGLIP_2, "auto"), (SIGLIP, "auto")]
SEEDS = range(3)


def runs_on(extracted: Path, source: Path) -> list[tuple[Path, int]]:
    """A dataset and a seed for each run: one for each fold if the source has folds, and otherwise three seeds."""
    if not (source / "folds.csv").exists():
        return [(extracted, seed) for seed in SEEDS]
    folds = [extracted.with_name(f"{extracted.name}-fold{number}") for number in range(5)]
    for number, fold in enumerate(folds):
        csan_dist.import_dataset(extracted, fold, splits=f"{source}/folds.csv:fold{number}")
    return [(fold, seed) for seed, fold in enumerate(folds)]


def figures(runs: Sequence[tuple[Path, int]]) -> Iterator[str]:
    """Mean recall and MAP of the untrained and the trained model, on validation and then on test."""
    scored: dict[str, list[Scores]] = {"val": [], "test": []}
    for path, seed in runs:
        dataset = Dataset.open(path)
        model = quality.train(dataset, seed=seed)[1]
        for split, scores in scored.items():
            scores.append(score_model(model, dataset, split))
    for trained in scored.values():
        for group in ([run.untrained for run in trained if run.untrained], trained):
            yield " / ".join(f"{fmean(getattr(run, key) for run in group):.3f}" for key in ("mean_recall", "map"))


def rows(data: Path, scratch: Path) -> Iterator[list[str]]:
    for name in ("ucm", "pascal"):
        for number, (encoder, precision) in enumerate(ENCODINGS):
            table, out = data / name / "captions.csv", scratch / f"{name}-encoding-{number}"
            used = csan_dist.extract(table, out, image_encoder=encoder, text_encoder=encoder, precision=precision)
            yield [name, encoder, used.precisions["image"], *figures(runs_on(out, data / name))]


def main(data: Path, scratch: Path) -> None:
    header = ["Data", "Encoder", "Precision", "Val: untrained", "trained", "Test: untrained", "trained"]
    harness.print_table("Mean recall / MAP by encoder and precision", header, rows(data, scratch))
