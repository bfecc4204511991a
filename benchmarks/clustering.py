"""KAPC: quality on real collections, the peer's objective and speed, and growth with size."""

import itertools
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sib import SIB
from threadpoolctl import threadpool_limits

import csan_dist
from benchmarks import harness
from csan_dist.clustering.draw_and_merge import Partition, View
from csan_dist.clustering.features import stored_distributions
from csan_dist.clustering.tags import read_tags
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Items
from data_loaders.datasets.reader import Dataset
from data_loaders.datasets.writer import write_dataset

SEEDS = 5
SWEEPS = 8
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "`--expansion none`": {"expansion": "none"},
    "`--expansion images`": {"expansion": "images"},
    "`--modality text`": {"modality": "text"},
    "`--modality text --expansion none`": {"modality": "text", "expansion": "none"},
    "`--modality image`": {"modality": "image"},
}
_numbers = itertools.count()


def quality(data: Path, corel5k: Path, pascal: Path, scratch: Path) -> None:
    sets = [(corel5k, 50, data / "corel5k/tags.csv"), (pascal, 20, data / "pascal/captions.csv")]
    rows = []
    for title, options in VARIANTS.items():
        row = [title]
        for dataset, k, tags in sets:
            results = [_clustered(dataset, k, scratch, tags=tags, seed=seed, **options) for seed in range(SEEDS)]
            for key in ("acc", "nmi"):
                values = [getattr(result, key) for result in results]
                row.append(f"{statistics.mean(values):.3f} ±{statistics.stdev(values):.3f}")
        rows.append(row)
    header = ["", "Corel5k ACC (target 0.53)", "NMI (0.64)", "Pascal ACC", "NMI"]
    harness.print_table(f"KAPC, mean of {SEEDS} seeds", header, rows)


def speed(data: Path, corel5k: Path, scratch: Path) -> None:
    features, _ = stored_distributions(Dataset.open(corel5k), "image")
    _ours(features[:200], 0)  # Compiles.
    with threadpool_limits(1):
        ours, theirs = (np.mean([run(features, seed) for seed in range(3)], axis=0) for run in (_ours, _theirs))
    (small, _), (large, peak) = (
        harness.in_fresh_process(_timed, _enlarged(data, corel5k, scratch, images), scratch)
        for images in (5_000, 50_000)
    )
    kept, faster, growth = ours[0] / theirs[0], theirs[1] / ours[1], large / small
    rows = [
        harness.target_row("Objective over sIB's", kept, f"{kept:.4f}", at_least=0.99),
        harness.target_row(
            "Speed over sIB's", faster, f"{faster:.0f}x ({ours[1]:.1f} s, {theirs[1]:.1f} s)", at_least=2
        ),
        harness.target_row(
            "50,000 images over 5,000", growth, f"{growth:.1f}x ({large:.0f} s, {small:.1f} s)", under=12
        ),
        harness.target_row("50,000 images, peak GB", peak, f"{peak:.2f}", under=4),
    ]
    harness.print_table("KAPC's speed", harness.TARGET_HEADER, rows)


def _clustered(dataset: Path, k: int, scratch: Path, **options: Any) -> Any:
    out = scratch / f"clusters-{dataset.name}-{next(_numbers)}.csv"
    return csan_dist.cluster_images(dataset, k, out, storage=scratch / "runs", **options)


def _ours(features: np.ndarray, seed: int) -> tuple[float, float]:
    began, rng = time.perf_counter(), np.random.default_rng(seed)
    partition = Partition({View(features): 1}, rng.permutation(len(features)) % 50, 50)
    for _ in range(SWEEPS):
        partition.sweep(rng.permutation(len(features)))
    return partition.information() / len(features), time.perf_counter() - began


def _theirs(features: np.ndarray, seed: int) -> tuple[float, float]:
    """On sparse rows, which it handles faster. Its partition is scored as ours is."""
    rows, began = sparse.csr_matrix(features), time.perf_counter()
    peer = SIB(50, n_init=1, max_iter=SWEEPS, tol=0, n_jobs=1, random_state=seed).fit(rows)
    seconds = time.perf_counter() - began
    return Partition({View(features): 1}, peer.labels_, 50).information() / len(features), seconds


def _enlarged(data: Path, corel5k: Path, scratch: Path, images: int) -> Path:
    """Each image blends a real one with another of its theme, and takes the first one's tags."""
    dataset, rng = Dataset.open(corel5k), np.random.default_rng(0)
    (features, _), labels = stored_distributions(dataset, "image"), dataset.labels()
    tags = read_tags(dataset, dataset.column("id"), data / "corel5k/tags.csv")
    assert tags
    first = rng.integers(len(features), size=images)
    of_theme = [np.flatnonzero(labels.codes[:, 0] == code) for code in range(len(labels.classes))]
    blended = 0.7 * features[first] + 0.3 * features[[rng.choice(of_theme[code]) for code in labels.codes[first, 0]]]
    texts = [" ".join(tags.words[word] for word in words) for words in tags.counts.tolil().rows]
    ids, extras = list(map(str, range(images))), {"caption": [texts[row] for row in first]}
    path = scratch / f"blended-{images}"
    write_dataset(
        Items(blended, blended[:, :1], labels[first], ids, np.full(images, "train"), extras), Location.of(path)
    )
    return path


def _timed(dataset: Path, scratch: Path) -> tuple[float, float]:
    """The second of two calls: imports and loading WordNet would flatter the ratio."""
    _clustered(dataset, 2, scratch, modality="text", restarts=1)
    began = time.perf_counter()
    _clustered(dataset, 50, scratch)
    return time.perf_counter() - began, harness.peak_gigabytes()
