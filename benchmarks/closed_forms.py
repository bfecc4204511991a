"""The closed-form methods: their time at XMediaNet's size, and what SMDCR gains from unlabelled rows."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks import harness, quality
from data_loaders.common.storage import Location
from data_loaders.datasets.items import MODALITIES, Items
from data_loaders.datasets.labels import NO_CLASS, Labels
from data_loaders.datasets.reader import Dataset
from data_loaders.datasets.writer import write_dataset
from data_loaders.sources.stored import stored_items

_PEER_COMPONENTS = 4


def scikit_learn_seconds(path: Path) -> float:
    from sklearn.cross_decomposition import CCA

    began, parts = time.perf_counter(), list(Dataset.open(path).features("train"))
    with warnings.catch_warnings(action="ignore"):
        CCA(_PEER_COMPONENTS).fit(*(np.concatenate([part[m] for part in parts]) for m in MODALITIES))
    return time.perf_counter() - began


def _seconds(path: Path, method: str, **settings: object) -> float:
    return harness.in_fresh_process(quality.run, path, method=method, settings=settings).history[-1].seconds


def main(scratch: Path, peer_data: Path) -> None:
    rows = []
    for method in ("cca", "smdcr"):
        seconds = _seconds(harness.xmedianet_shaped(scratch), method)
        rows.append(harness.target_row(f"{method} at XMediaNet's shape, seconds", seconds, f"{seconds:.0f}", under=60))
    # scikit-learn's time grows with each component, so it gets few of them, and the smaller data.
    ours, theirs = _seconds(peer_data, "cca"), harness.in_fresh_process(scikit_learn_seconds, peer_data)
    measure = f"cca (64 components, 7 ridges) against scikit-learn's ({_PEER_COMPONENTS} components) on Corel5k"
    rows.append(
        harness.target_row(
            measure, theirs / ours, f"{theirs / ours:.1f}x ({ours:.1f} s against {theirs:.0f} s)", at_least=2
        )
    )
    harness.print_table("Closed-form methods", harness.TARGET_HEADER, rows)


def few_labels(folds: Sequence[Path], scratch: Path) -> None:
    """Hide the labels of four in five training rows of each class; then keep those rows, or drop them."""
    maps: dict[str, list[float]] = {"kept": [], "dropped": []}
    for number, fold in enumerate(folds):
        source = stored_items(Dataset.open(fold))
        shuffled = np.random.default_rng(number).permutation(np.flatnonzero(source.splits == "train"))
        by_class = shuffled[source.labels.codes[shuffled, 0].argsort(kind="stable")]
        codes = source.labels.codes.copy()
        codes[np.delete(by_class, slice(None, None, 5))] = NO_CLASS
        labels = Labels(source.labels.classes, codes)
        image, text, ids = source.image[0 : len(codes)], source.text[0 : len(codes)], np.array(source.ids)
        for name, rows in {"kept": np.arange(len(codes)), "dropped": np.flatnonzero(labels.labelled)}.items():
            path = scratch / f"few-labels-{number}-{name}"
            write_dataset(
                Items(image[rows], text[rows], labels[rows], ids[rows].tolist(), source.splits[rows]), Location.of(path)
            )
            maps[name].append(quality.run(path, method="smdcr").test)
    kept, dropped = mean(maps["kept"]), mean(maps["dropped"])
    shown = f"{kept - dropped:+.3f} ({kept:.3f} against {dropped:.3f})"
    row = harness.target_row("Test MAP gained from the unlabelled rows", kept - dropped, shown, at_least=0.02)
    harness.print_table("SMDCR on Pascal with 80% of labels hidden", harness.TARGET_HEADER, [row])
