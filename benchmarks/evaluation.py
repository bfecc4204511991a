"""MAP's speed against the evaluator that research scripts use, and its memory on a large split."""

import time

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks import harness
from csan_dist.retrieval.metrics import mean_average_precision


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


def time_both() -> tuple[float, float]:
    image, text, labels = _vectors(4000)
    directions = ((image, text), (text, image))
    began = time.perf_counter()
    theirs = [_looped_map(*vectors, labels) for vectors in directions]
    peer = time.perf_counter() - began
    assert np.allclose(theirs, [mean_average_precision(*vectors, labels, labels) for vectors in directions], atol=1e-5)
    return peer, harness.median_seconds(lambda: [mean_average_precision(*v, labels, labels) for v in directions], 3, 0)


def large_split() -> tuple[float, float]:
    image, text, labels = _vectors(50_000)
    before, began = harness.peak_gigabytes(), time.perf_counter()
    mean_average_precision(image, text, labels, labels)
    return harness.peak_gigabytes() - before, time.perf_counter() - began


def main() -> None:
    peer, ours = harness.in_fresh_process(time_both)
    extra, seconds = harness.in_fresh_process(large_split)
    speed = f"{peer / ours:.1f}x ({ours:.2f} s against {peer:.1f} s)"
    rows = [
        harness.target_row("4,000 x 4,000 x 1,024, both directions, against `cdist`", peer / ours, speed, at_least=20),
        harness.target_row(
            "50,000 x 50,000 x 1,024, GB beyond the vectors", extra, f"{extra:.2f} ({seconds:.0f} s)", under=1
        ),
    ]
    harness.print_table("MAP", harness.TARGET_HEADER, rows)


if __name__ == "__main__":
    main()
