"""What a clustering's run folder records."""

from typing import Any, Literal

from pydantic import BaseModel

from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.records import Outcome, Results, Spec
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Modality


class ClusteringSpec(Spec, frozen=True):
    """What was asked of `cluster_images`, whose arguments the fields are named after."""

    kind: Literal["clustering"] = "clustering"
    dataset: str
    fingerprint: str
    tags: str | None
    """The fingerprint of the tag words, if there are any."""
    k: int
    expansion: Literal["words", "images", "none"]
    modality: Modality | None
    restarts: int
    seed: int

    def identity(self) -> dict[str, Any]:
        settings = self.model_dump(include={"kind", "k", "expansion", "restarts", "seed"})
        data = {"data_fingerprint": self.fingerprint, "tags_fingerprint": self.tags}
        return settings | {"method": "kapc", "modality": self.modality or "both"} | data

    def params(self) -> dict[str, Any]:
        return self.identity() | {"dataset": self.dataset}


class Cluster(BaseModel, frozen=True):
    """One cluster."""

    cluster: int
    """Its number. The largest is 0."""
    size: int
    """How many images it has."""
    tags: dict[str, float]
    """The most telling first, each with the share of the cluster's images that have it."""
    main_class: str | None
    """The commonest class among its images; None without labels."""
    in_main_class: int
    """How many of its images have that class."""


class Clustering(BaseModel, frozen=True):
    """A clustering and its scores."""

    images: int
    """How many were clustered."""
    scored: int
    """The images with exactly one class, on which `acc` and `nmi` are measured."""
    acc: float | None
    """Accuracy under the best one-to-one matching of clusters with classes."""
    nmi: float | None
    """Normalised mutual information of clusters and classes."""
    objective: float
    """The share of the features' information that the clusters keep."""
    objectives: list[float]
    """The objective of each start, and last that of their consensus."""
    clusters: list[Cluster]
    notes: list[str]
    """What was decided on the user's behalf."""


class ClusteringOutcome(Outcome, frozen=True):
    """How a clustering ended."""

    clustering: Clustering | None = None
    """Its result, once it has finished."""


class ClusteringFolder(RunFolder):
    """The run folder of a clustering."""

    @property
    def assignments(self) -> Location:
        """The table of id and cluster."""
        return self.location / "clusters.parquet"

    def spec(self) -> ClusteringSpec:
        return self.read_spec(ClusteringSpec)

    def outcome(self) -> ClusteringOutcome | None:
        return self.read_outcome(ClusteringOutcome)

    def results(self) -> Results:
        outcome = self.outcome()
        if not (outcome and outcome.clustering):
            return Results()
        return Results(
            metrics=outcome.clustering.model_dump(include={"acc", "nmi", "objective"}, exclude_none=True),
            documents={"clusters.json": outcome.clustering.model_dump()},
            files=[self.assignments],
        )
