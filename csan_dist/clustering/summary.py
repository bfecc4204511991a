"""What a partition looks like: each cluster's tags, and how well it agrees with any labels."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.special import xlogy
from scipy.stats import entropy

from csan_dist.clustering.tags import Tags
from csan_dist.tracking.records import Cluster
from data_loaders.datasets.labels import NO_CLASS, Labels

TOP_TAGS = 8


def by_size(clusters: np.ndarray) -> np.ndarray:
    """Numbered anew from 0, the largest first."""
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def contingency(clusters: np.ndarray, labels: Labels) -> np.ndarray:
    """Images by cluster and class, among those that have exactly one class."""
    single = (labels.codes != NO_CLASS).sum(axis=1) == 1
    table = np.zeros((clusters.max() + 1, len(labels.classes)), np.int64)
    np.add.at(table, (clusters[single], labels.codes[single, 0]), 1)
    return table


def accuracy(table: np.ndarray) -> float:
    """Under the best one-to-one matching of clusters and classes."""
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / table.sum())


def normalised_information(table: np.ndarray) -> float:
    """Mutual information over the geometric mean of the two entropies."""
    clusters, classes = entropy(table.sum(axis=1)), entropy(table.sum(axis=0))
    shared = clusters + classes - entropy(table.ravel())
    return float(np.clip(shared / np.sqrt(clusters * classes), 0, 1)) if clusters and classes else 0.0


def describe(clusters: np.ndarray, tags: Tags | None, table: np.ndarray, classes: tuple[str, ...]) -> list[Cluster]:
    sizes = np.bincount(clusters)
    top = _top_tags(clusters, sizes, tags) if tags else [{}] * len(sizes)
    return [
        Cluster(
            cluster=number,
            size=size,
            tags=top[number],
            main_class=classes[table[number].argmax()] if table[number].any() else None,
            in_main_class=table[number].max(initial=0),
        )
        for number, size in enumerate(sizes)
    ]


def _top_tags(clusters: np.ndarray, sizes: np.ndarray, tags: Tags) -> list[dict[str, float]]:
    """Ranked by p log(p / the collection's p), so a tag must be both common in the cluster and typical of it."""
    members = sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
    images = (members @ tags.counts.sign()).toarray()
    shares = images / sizes[:, None]
    telling = xlogy(shares, shares * len(clusters) / images.sum(axis=0))
    best = np.argsort(-telling, axis=1, kind="stable")[:, :TOP_TAGS]
    return [
        {tags.words[word]: round(shares[cluster, word], 3) for word in words if telling[cluster, word] > 1e-12}
        for cluster, words in enumerate(best)
    ]
