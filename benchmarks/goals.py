"""Whether training beats the plain encoder: with labels and without, and on classes that it never saw."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import csan_dist
from benchmarks import harness, quality
from csan_dist.evaluation.scores import Scores
from csan_dist.models.scoring import score_model
from data_loaders.common.storage import Location
from data_loaders.datasets.items import MODALITIES, Items
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset
from data_loaders.datasets.writer import write_dataset

SEEDS = range(3)
_LEFT_OUT_SHARE = 0.25


def trained_scores(path: Path, split: str = "test", **options: Any) -> Scores:
    """The scores of a run with no flags but `options`, beside the untrained ones."""
    dataset = Dataset.open(path)
    return score_model(quality.train(dataset, **options)[1], dataset, split)


def altered(source: Path, out: Path, *, left_out: Sequence[str] = (), unlabelled: bool = False) -> Path:
    """A copy of a dataset whose train and val splits lack some classes, or that has no labels."""
    dataset = Dataset.open(source)
    labels, splits = dataset.labels(), np.array(dataset.column("split"))
    is_kept = (splits == "test") | ~np.isin(np.array(labels.classes)[labels.codes[:, 0]], left_out)
    counts = {m: np.concatenate([dataset.vector_counts(s, m) for s in dataset.manifest.splits]) for m in MODALITIES}
    image, text = (
        np.concatenate([part for s in dataset.manifest.splits for part in dataset.vectors(s, m)])[
            is_kept.repeat(counts[m])
        ]
        for m in MODALITIES
    )
    items = Items(
        image,
        text,
        Labels.from_names([()] * is_kept.sum()) if unlabelled else labels[is_kept],
        np.array(dataset.column("id"))[is_kept].tolist(),
        splits[is_kept],
        counts={modality: its_counts[is_kept] for modality, its_counts in counts.items()},
    )
    write_dataset(items, Location.of(out))
    return out


@dataclass(frozen=True)
class Unseen:
    """Three models on one test split, of whose classes some were left out of training."""

    left_out: Sequence[str]
    default: Scores
    by_class: Scores

    @property
    def untrained(self) -> Scores:
        assert self.default.untrained
        return self.default.untrained

    def map(self, scores: Scores, *, seen: bool) -> float:
        """Of the seen classes' queries in both directions, or of the unseen classes' text queries."""
        return fmean(
            np.average(
                [value for name, value in direction.map_per_class.items() if (name in self.left_out) != seen],
                weights=[n for name, n in direction.queries_per_class.items() if (name in self.left_out) != seen],
            )
            for direction in ((scores.i2t, scores.t2i) if seen else (scores.t2i,))
        )


def unseen_runs(folds: Sequence[Path], scratch: Path, title: str) -> Iterator[Unseen]:
    """Each seed leaves out another quarter of the classes, and takes the next fold."""
    for seed in SEEDS:
        source = folds[seed % len(folds)]
        classes = Dataset.open(source).manifest.classes
        left_out = np.random.default_rng(seed).permutation(classes)[: round(_LEFT_OUT_SHARE * len(classes))].tolist()
        path = altered(source, scratch / f"{title}-unseen-{seed}", left_out=left_out)
        yield Unseen(left_out, trained_scores(path, seed=seed), trained_scores(path, seed=seed, goal="class"))


def _unseen_rows(title: str, runs: Sequence[Unseen]) -> Iterator[list[str]]:
    def three(measure: Callable[[Unseen, Scores], float]) -> list[float]:
        return [
            fmean(measure(run, getattr(run, model)) for run in runs) for model in ("default", "untrained", "by_class")
        ]

    def shown(figures: Sequence[float]) -> str:
        return "{:.4f} (untrained {:.4f}, `--goal class` {:.4f})".format(*figures)

    unseen, recall = three(lambda run, s: run.map(s, seen=False)), three(lambda run, s: s.mean_recall or 0)
    seen = three(lambda run, s: run.map(s, seen=True))
    share = (seen[0] - seen[1]) / (seen[2] - seen[1])
    yield harness.target_row(
        f"{title}: unseen classes' MAP", unseen[0], shown(unseen), at_least=round(unseen[1] - 0.01, 4)
    )
    yield harness.target_row(f"{title}: mean recall", recall[0], shown(recall), at_least=round(recall[1], 4))
    yield harness.target_row(
        f"{title}: share of the gain in seen classes' MAP", share, f"{share:.2f}: {shown(seen)}", at_least=0.8
    )


def _mean_row(title: str, runs: Sequence[Scores], measure: str, at_least: float | None = None) -> list[str]:
    """Without a target of its own, the untrained figure is the target."""
    ours = fmean(getattr(scores, measure) for scores in runs)
    plain = [getattr(scores.untrained, measure) for scores in runs if scores.untrained]
    shown = f"{ours:.4f}" + (f" (untrained {fmean(plain):.4f})" if plain else "")
    return harness.target_row(title, ours, shown, at_least=at_least or round(fmean(plain), 4))


def _rows(data: Path, scratch: Path, pascal: Path) -> Iterator[list[str]]:
    ucm, flickr = (
        Path(csan_dist.import_dataset(data / n / "features.npz", scratch / n).dataset) for n in ("ucm", "flickr8k")
    )
    runs = [trained_scores(ucm, seed=seed) for seed in SEEDS]
    yield _mean_row("UCM: mean recall", runs, "mean_recall", 0.535)
    yield _mean_row("UCM: MAP by caption", runs, "map_by_caption", 0.965)
    yield _mean_row("UCM: MAP", runs, "map", 0.965)
    yield from _unseen_rows("UCM, a quarter left out", list(unseen_runs([ucm], scratch, "ucm")))

    folds = [scratch / f"pascal-siglip-{fold}" for fold in range(5)]
    for number, fold in enumerate(folds):
        csan_dist.import_dataset(pascal, fold, splits=f"{data}/pascal/folds.csv:fold{number}")
    yield from _unseen_rows("Pascal, a quarter left out", list(unseen_runs(folds, scratch, "pascal")))
    runs = [trained_scores(altered(folds[n], scratch / f"pascal-bare-{n}", unlabelled=True), seed=n) for n in SEEDS]
    yield _mean_row("Pascal without labels: mean recall", runs, "mean_recall")
    yield _mean_row("Pascal, `--goal class`: MAP", [trained_scores(fold, goal="class") for fold in folds], "map", 0.75)

    began = time.perf_counter()
    results = [csan_dist.train(flickr, seed=seed, storage=scratch / "runs") for seed in SEEDS]
    seconds = (time.perf_counter() - began) / len(SEEDS)
    yield _mean_row("Flickr8k: mean recall", [result.test for result in results if result.test], "mean_recall", 0.573)
    yield harness.target_row("Flickr8k: seconds for a whole `train`", seconds, f"{seconds:.0f}", under=60)


def main(data: Path, scratch: Path, extracted_pascal: Path | None) -> None:
    """Pascal's raw files are extracted first, which takes some minutes, unless a dataset of them is given."""
    pascal = extracted_pascal or Path(
        csan_dist.extract(data / "pascal/captions.csv", scratch / "pascal-siglip").dataset
    )
    harness.print_table("Trained against untrained", harness.TARGET_HEADER, _rows(data, scratch, pascal))
