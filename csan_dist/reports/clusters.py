"""The report of a clustering."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow.parquet as pq

from csan_dist.clustering.records import Clustering, ClusteringFolder
from csan_dist.reports import plots
from csan_dist.reports.page import Card, Section
from csan_dist.reports.recorded_data import recorded_dataset
from csan_dist.reports.thumbnails import thumbnail
from data_loaders.datasets.reader import Dataset

_PICTURED_CLUSTERS = 60
"""Their 300 thumbnails make a page of about 6 MB."""
_PICTURES_EACH = 5
"""One row of the page's grid."""


def clustering_sections(folder: ClusteringFolder) -> Iterator[Section]:
    """Reports a finished clustering.

    Args:
        folder: The clustering.

    Yields:
        Its scores, its clusters with example images where the files are at hand, its restarts and its settings.
    """
    spec, outcome = folder.spec(), folder.outcome()
    assert outcome and outcome.clustering
    result, dataset = outcome.clustering, recorded_dataset(spec.dataset, spec.fingerprint)
    scores = {"Images": f"{result.images:,}", "Clusters": spec.k, "Objective": f"{result.objective:.4f}"}
    if result.scored:
        scores |= {"Labelled": f"{result.scored:,}", "ACC": f"{result.acc:.3f}", "NMI": f"{result.nmi:.3f}"}
    about = " ".join([f"KAPC on {spec.dataset} (data {spec.fingerprint}).", *result.notes])
    yield Section("Scores", about, table=[list(scores), list(scores.values())])
    rows = [
        [
            cluster.cluster,
            f"{cluster.size:,}",
            *([f"{cluster.main_class or '-'} ({cluster.in_main_class:,})"] if result.scored else []),
            ", ".join(f"{tag} {share:.0%}" for tag, share in cluster.tags.items()),
        ]
        for cluster in result.clusters
    ]
    header = ["Cluster", "Images", *(["Main class"] if result.scored else []), "Top tags" if spec.tags else ""]
    note = "Beside each tag is the share of the cluster's images that have it." if spec.tags else ""
    yield Section("Clusters", note, plots.cluster_sizes(result.clusters), [header, *rows])
    if dataset and "path" in dataset.extra_columns():
        yield from _examples(folder, result, dataset)
    starts = [[number, f"{objective:.5f}"] for number, objective in enumerate(result.objectives, start=1)]
    starts[-1][0] = "their consensus"
    yield Section("Restarts", "The highest objective was kept.", table=[["Start", "Objective"], *starts])
    yield Section("Settings", table=[["Setting", "Value"], *spec.identity().items()])


def _examples(folder: ClusteringFolder, result: Clustering, dataset: Dataset) -> Iterator[Section]:
    with folder.assignments.open() as file:
        assigned = pq.ParquetFile(file).read().to_pydict()
    members, path_of = defaultdict(list), dict(zip(dataset.column("id"), dataset.column("path"), strict=True))
    for name, number in zip(assigned["id"], assigned["cluster"], strict=True):
        members[number].append((name, path_of[name]))
    for cluster in result.clusters[:_PICTURED_CLUSTERS]:
        spread = members[cluster.cluster][:: max(1, cluster.size // _PICTURES_EACH)][:_PICTURES_EACH]
        cards = [Card(thumbnail(path), name, "") for name, path in spread]
        if any(card.picture for card in cards):
            yield Section(f"Cluster {cluster.cluster}", ", ".join(cluster.tags), cards=cards)
