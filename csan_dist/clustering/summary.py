"""What a partition looks like: each cluster's tags, and how well it agrees with any labels."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.special import xlogy
from scipy.stats import entropy

from csan_dist.clustering.records import Cluster
from csan_dist.clustering.tags import Tags
from data_loaders.datasets.labels import NO_CLASS, Labels

# As many as fit on a line of the printed table.
TOP_TAGS = 8
# A tag that is as common in a cluster as elsewhere scores zero, up to rounding.
_MIN_TAG_SCORE = 1e-12


def by_size(clusters: np.ndarray) -> np.ndarray:
    """Number clusters by their size.

    Args:
        clusters: Each image's cluster.

    Returns:
        Each image's cluster, where 0 is the largest.
    """
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def contingency(clusters: np.ndarray, labels: Labels) -> np.ndarray:
    """Count the images that have exactly one class.

    Args:
        clusters: Each image's cluster.
        labels: Each image's classes.

    Returns:
        The counts, with a row for each cluster and a column for each class.
    """
    single = (labels.codes != NO_CLASS).sum(axis=1) == 1
    table = np.zeros((clusters.max() + 1, len(labels.classes)), np.int64)
    np.add.at(table, (clusters[single], labels.codes[single, 0]), 1)
    return table


def accuracy(table: np.ndarray) -> float:
    """Compute the clustering accuracy (ACC).

    Args:
        table: The `contingency` of clusters and classes.

    Returns:
        The share of images in the right cluster, under the best one-to-one matching of clusters and classes.
    """
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / table.sum())


def normalised_information(table: np.ndarray) -> float:
    """Compute the normalised mutual information (NMI).

    Args:
        table: The `contingency` of clusters and classes.

    Returns:
        Their mutual information over the geometric mean of their entropies.
    """
    clusters, classes = entropy(table.sum(axis=1)), entropy(table.sum(axis=0))
    shared = clusters + classes - entropy(table.ravel())
    return float(np.clip(shared / np.sqrt(clusters * classes), 0, 1)) if clusters and classes else 0.0


def describe(clusters: np.ndarray, tags: Tags | None, table: np.ndarray, classes: tuple[str, ...]) -> list[Cluster]:
    """Summarise each cluster.

    Args:
        clusters: Each image's cluster.
        tags: The images' tags, if they have any.
        table: The `contingency` of clusters and classes.
        classes: The class names.

    Returns:
        Each cluster's size, typical tags and commonest class.
    """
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
    scores = xlogy(shares, shares * len(clusters) / images.sum(axis=0))
    best = np.argsort(-scores, axis=1, kind="stable")[:, :TOP_TAGS]
    return [
        {tags.words[word]: round(shares[cluster, word], 3) for word in words if scores[cluster, word] > _MIN_TAG_SCORE}
        for cluster, words in enumerate(best)
    ]
