"""A whole clustering: read, restart, choose by the objective, score, record."""

import logging
import time
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq

from csan_dist.api.arguments import checked
from csan_dist.api.storage import persistent_storage
from csan_dist.clustering import summary
from csan_dist.clustering.features import Expansion, has_image, image_column
from csan_dist.clustering.records import Clustering, ClusteringFolder, ClusteringOutcome, ClusteringSpec
from csan_dist.clustering.tags import Tags, read_tags
from csan_dist.runtime.devices import Device
from csan_dist.runtime.placement import MOST_WORKERS, Placement, placed
from csan_dist.runtime.shared_files import require_persistent
from csan_dist.tracking.attempt import attempt
from csan_dist.tracking.names import experiment_name, plain_name, run_location
from data_loaders.common.errors import UserError, needs_extra, whole_number
from data_loaders.common.spreadsheets import delimited
from data_loaders.common.storage import Address, Location
from data_loaders.datasets.items import Modality
from data_loaders.datasets.reader import Dataset

with needs_extra("kapc"):
    from csan_dist.clustering.kapc import balanced, consensus
    from csan_dist.clustering.restarts import run_restarts
    from csan_dist.clustering.views import make_views, refuse_oversize

logger = logging.getLogger(__name__)

MOST_CLUSTERS = MOST_RESTARTS = 1000
"""Far above the tens of clusters and the handful of restarts that KAPC is used with."""
_MAX_SEED = 2**32 - 1
"""The same as for training."""


class ClusteringResult(Clustering, frozen=True):
    """What `cluster_images` returns."""

    name: str
    """The run's name."""
    out: str
    """The table of id and cluster."""
    run_id: str | None
    """The MLflow run. None until the run has reached MLflow."""


@checked
def cluster_images(
    dataset: Address,
    k: int,
    out: Address,
    *,
    tags: Address | None = None,
    expansion: Expansion = "words",
    modality: Modality | None = None,
    restarts: int = 8,
    seed: int = 0,
    workers: int | None = None,
    device: Device = "auto",
    name: str | None = None,
    storage: Address | None = None,
    experiment: str | None = None,
) -> ClusteringResult:
    """Groups all images of a dataset by KAPC. Labels are only used to score the result.

    Args:
        dataset: A dataset's folder or URI.
        k: The number of clusters.
        out: A new .csv, .tsv or .parquet file, for each image's id and cluster.
        tags: A table of id and tags, in place of the dataset's texts.
        expansion: What WordNet compares an image's tags with. The paper has "images".
        modality: Use only this one, with no guidance from the other.
        restarts: How often to cluster afresh. The objective chooses among the results and their consensus.
        seed: Decides all random numbers.
        workers: Run this many restarts at a time on Ray. By default they run on this process's threads.
        device: KAPC computes only on CPUs, so "gpu" is refused. "cpu" makes a shared cluster add the nodes that it
            lacks.
        name: The run's name. One that has finished returns its result.
        storage: The folder or URI that holds the runs. By default `$CSAN_STORAGE`, or else `./runs`.
        experiment: The MLflow experiment. By default the dataset's name.

    Returns:
        The clusters with their commonest tags, the objective, and the scores if there are labels.
    """
    if device == "gpu":
        raise UserError("KAPC computes only on CPUs. Leave --device out, or give --device cpu.")
    if workers is not None:
        whole_number("--workers", workers, 1, MOST_WORKERS)
    root, store = persistent_storage(storage)
    opened, target = Dataset.open(dataset), require_persistent(out)
    if not target.name.lower().endswith((".csv", ".tsv", ".parquet")):
        raise UserError(f"The table's name must end in .csv, .tsv or .parquet, unlike {target.name}.")
    ids = image_column(opened, "id")
    words = read_tags(opened, ids, tags)
    wanted = ClusteringSpec(
        experiment=experiment_name(experiment, opened.location.name),
        dataset=str(opened.location),
        fingerprint=opened.manifest.fingerprint,
        tags=words.fingerprint if words else None,
        k=whole_number("The number of clusters", k, 2, min(len(ids), MOST_CLUSTERS)),
        expansion=expansion,
        modality=modality,
        restarts=whole_number("The number of restarts", restarts, 1, MOST_RESTARTS),
        seed=whole_number("The seed", seed, 0, _MAX_SEED),
    )
    folder = ClusteringFolder(run_location(root, name, f"{plain_name(opened.location.name)}-kapc"))
    if not (folder.is_finished() and target.is_file() and target.read() == _table(folder, target)):
        target.refuse_unless_new_file()
    refuse_oversize(opened, words, len(ids))
    if words and expansion != "none" and modality != "image":
        with needs_extra("kapc"):
            from csan_dist.clustering.wordnet import locate_wordnet
        locate_wordnet()
    cluster = None if workers is None else placed((workers, workers), device, cpu_only=True)
    with attempt(folder, wanted, store, cluster, experiment) as (is_due, placement):
        if is_due:
            _cluster(wanted, folder, opened, ids, words, placement)
        target.write(_table(folder, target))
    outcome, mirrored = folder.outcome(), folder.mirrored()
    assert outcome and outcome.clustering
    run_id = mirrored.run_id if mirrored else None
    return ClusteringResult(**dict(outcome.clustering), name=folder.location.name, out=str(target), run_id=run_id)


def _cluster(
    spec: ClusteringSpec,
    folder: ClusteringFolder,
    dataset: Dataset,
    ids: list[str],
    tags: Tags | None,
    placement: Placement | None,
) -> None:
    if placement is None:
        logger.info("Using the CPU: KAPC has no GPU path")
    views, notes = make_views(dataset, tags, spec.expansion, spec.modality)
    weights = balanced(views)
    seeds = [(spec.seed, number) for number in range(spec.restarts)]
    finished = {}
    with closing(run_restarts(weights, spec.k, seeds, placement)) as results:
        for number, start in results:
            finished[number] = start
            logger.info("start %d of %d  objective %.5f", len(finished), spec.restarts, start.objective)
    starts = [finished[number] for number in range(spec.restarts)]
    starts.append(consensus(weights, spec.k, starts))
    best = max(starts, key=lambda start: start.objective)
    clusters, labels = summary.by_size(best.clusters), dataset.labels()[has_image(dataset)]
    table = summary.contingency(clusters, labels)
    clustering = Clustering(
        images=len(ids),
        scored=table.sum(),
        acc=summary.accuracy(table) if table.any() else None,
        nmi=summary.normalised_information(table) if table.any() else None,
        objective=best.objective,
        objectives=[start.objective for start in starts],
        clusters=summary.describe(clusters, tags, table, labels.classes),
        notes=notes,
    )
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": ids, "cluster": clusters}), sink)
    folder.assignments.write(memoryview(sink.getvalue()), durable=True)
    folder.set_outcome(ClusteringOutcome(status="FINISHED", time=time.time(), clustering=clustering))


def _table(folder: ClusteringFolder, target: Location) -> bytes:
    stored, ending = folder.assignments.read(), target.name.lower().rpartition(".")[2]
    if ending == "parquet":
        return stored
    columns = pq.ParquetFile(pa.BufferReader(stored)).read().to_pydict()
    return delimited([columns, *zip(*columns.values(), strict=True)], "\t" if ending == "tsv" else ",").encode()
