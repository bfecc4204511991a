"""MAP's speed against the evaluator that research scripts use, and its memory on a large split."""

import tempfile
import time

import numpy as np
import torch
from scipy.spatial.distance import cdist

from benchmarks import harness
from csan_dist import mean_average_precision
from csan_dist.evaluation.evaluator import score_split
from csan_dist.evaluation.protocols import Protocols
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset
from data_loaders.datasets.writer import write_dataset


def _vectors(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    labels = np.arange(rows) % harness.XMEDIANET_CLASSES
    vectors = np.random.default_rng(0).standard_normal((2, rows, 1024), dtype=np.float32)
    for view in vectors:
        view[np.arange(rows), labels] += 8
        view /= np.sqrt(np.einsum("ij,ij->i", view, view))[:, None]
    return vectors[0], vectors[1], labels


def _looped_map(queries: np.ndarray, gallery: np.ndarray, labels: np.ndarray) -> float:
    """`cdist`, then a Python loop over the queries. The work inside the loop is NumPy's."""
    precisions = []
    for distances, label in zip(cdist(queries, gallery, "cosine"), labels, strict=True):
        ranks = np.flatnonzero(labels[distances.argsort()] == label) + 1
        precisions.append((np.arange(1, len(ranks) + 1) / ranks).mean())
    return float(np.mean(precisions))


def time_both() -> tuple[float, float, float]:
    """The peer; `csan evaluate`'s scoring, with all its measures; and two calls of `mean_average_precision`."""
    image, text, labels = _vectors(4000)
    directions, views = ((image, text), (text, image)), {"image": torch.tensor(image), "text": torch.tensor(text)}
    classes = Labels.from_names([[str(label)] for label in labels])
    with tempfile.TemporaryDirectory() as scratch:
        stored = Location.of(scratch) / "dataset"
        write_dataset(
            Items(image, text, classes, list(map(str, range(len(labels)))), np.full(len(labels), "test")), stored
        )
        protocols = Protocols(Dataset.open(stored), "test")
    began = time.perf_counter()
    theirs = np.mean([_looped_map(*vectors, labels) for vectors in directions])
    peer = time.perf_counter() - began

    def split() -> float:
        return score_split(lambda rows, _: views[rows.modality], protocols, "").map or 0.0

    def calls() -> float:
        return sum(mean_average_precision(*vectors, labels, labels) for vectors in directions) / 2

    assert np.allclose([split(), calls()], theirs, atol=1e-5)
    return peer, harness.median_seconds(split, 3, 0), harness.median_seconds(calls, 3, 0)


def large_split() -> tuple[float, float]:
    image, text, labels = _vectors(50_000)
    before, began = harness.peak_gigabytes(), time.perf_counter()
    mean_average_precision(image, text, labels, labels)
    return harness.peak_gigabytes() - before, time.perf_counter() - began


def main() -> None:
    peer, *ours = harness.in_fresh_process(time_both)
    rows = []
    for how, seconds in zip(("as a split is scored", "by two `mean_average_precision` calls"), ours, strict=True):
        shown = f"{peer / seconds:.1f}x ({seconds:.2f} s against {peer:.1f} s)"
        rows.append(harness.target_row(f"4,000 x 4,000, both directions, {how}", peer / seconds, shown, at_least=20))
    extra, seconds = harness.in_fresh_process(large_split)
    shown = f"{extra:.2f} ({seconds:.0f} s)"
    rows.append(harness.target_row("50,000 x 50,000, GB beyond the vectors", extra, shown, under=1))
    harness.print_table("MAP at 1,024 dimensions, against `cdist`", harness.TARGET_HEADER, rows)


if __name__ == "__main__":
    main()
