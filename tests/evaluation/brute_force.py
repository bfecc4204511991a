"""Retrieval measures by listing every order of the tied items, and small data with many ties to try them on."""

import functools
import itertools

import numpy as np
import torch

from csan_dist.evaluation.protocols import read_rows
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels

SHIFT = 0.4321  # Rounds at a place where no pooled value lies, so that float32 and float64 agree.


def tied_items(seed, test, database=0):
    """Small whole numbers as features, up to five captions an item, and some items that lack something."""
    rng, size = np.random.default_rng(seed), test + database
    counts = {"image": (rng.random(size) < 0.85).astype(int), "text": rng.integers(0, 6, size)}
    hot = np.eye(3)[rng.integers(0, 3, size)] * (rng.random((size, 1)) < 0.85) + (rng.random((size, 3)) < 0.15)
    for row in {0, size - 1}:  # So that there is always something to score.
        counts["image"][row], counts["text"][row], hot[row, 0] = 1, 2, 1
    image = rng.integers(-2, 3, (counts["image"].sum(), 3)).astype(np.float32)
    text = rng.integers(-2, 3, (counts["text"].sum(), 3)).astype(np.float32)
    splits = np.repeat(["test", "database"], [test, database])
    return Items(image, text, Labels.from_indicators(hot), list(map(str, range(size))), splits, counts=counts)


def plain_vectors(dataset):
    """The features as they are. A pooled text is rounded, so that its scores are exact and tie often too."""
    return functools.cache(
        lambda rows, role: torch.tensor(np.concatenate(list(read_rows(dataset, rows)))).add(SHIFT).floor()
    )


def average_precision(hits):
    ranks = [rank for rank, hit in enumerate(hits, start=1) if hit]
    return sum(count / rank for count, rank in enumerate(ranks, start=1)) / max(1, len(ranks))


def tie_patterns(scores, relevant):
    """For each tie, best first, every way in which its relevant items can lie in it. All are equally likely."""
    for score in sorted(set(scores.tolist()), reverse=True):
        size, hits = int((scores == score).sum()), int(relevant[scores == score].sum())
        yield [[place in chosen for place in range(size)] for chosen in itertools.combinations(range(size), hits)]


def expected_average_precision(scores, relevant):
    """AP is a sum over ties, and a tie's part depends only on how many items and hits come before it."""
    before, total = [], 0
    for patterns in tie_patterns(scores, relevant):
        sums = [average_precision(before + one) * sum(before + one) for one in patterns]
        total += np.mean(sums) - average_precision(before) * sum(before)
        before += patterns[0]
    return total / relevant.sum()


def expected_success(scores, relevant, k):
    before = 0
    for patterns in tie_patterns(scores, relevant):
        if any(patterns[0]):
            return np.mean([before + one.index(True) < k for one in patterns])
        before += len(patterns[0])


def scores(items):
    """`mean_recall`, `map_i2t` and `map_t2i` of the test split."""
    owners = {m: np.arange(len(items.ids)).repeat(items.counts[m]) for m in ("image", "text")}
    each = {"image": items.image, "text": items.text}
    is_test, classes = items.splits == "test", [set(names) for names in items.labels.names()]
    in_gallery = is_test if is_test.all() else ~is_test

    def pooled(modality, item):
        vectors = each[modality][owners[modality] == item].astype(np.float64)
        mean, lengths = vectors.mean(axis=0), np.linalg.norm(vectors, axis=1)
        return (mean * lengths[lengths > 0].mean() / np.linalg.norm(mean) + SHIFT) // 1 if mean.any() else mean

    figures, recalls = {}, []
    for name, (source, target) in {"i2t": ("image", "text"), "t2i": ("text", "image")}.items():
        gallery, its_owners = each[target][is_test[owners[target]]], owners[target][is_test[owners[target]]]
        queries = [
            (query, item) for query, item in zip(each[source], owners[source], strict=True) if item in its_owners
        ]
        recalls += [
            np.mean([expected_success(gallery @ query, its_owners == item, k) for query, item in queries])
            for k in (1, 5, 10)
        ]
        members = [item for item in np.unique(owners[target]) if in_gallery[item] and classes[item]]
        gallery, precisions = np.array([pooled(target, item) for item in members]), []
        for item in np.unique(owners[source]):
            relevant = np.array([bool(classes[item] & classes[other]) for other in members])
            if is_test[item] and relevant.any():
                precisions.append(expected_average_precision(gallery @ pooled(source, item), relevant))
        figures[f"map_{name}"] = np.mean(precisions)
    return figures | {"mean_recall": np.mean(recalls)}
