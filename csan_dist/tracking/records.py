"""What a run folder records."""

import time
import uuid
from abc import abstractmethod
from typing import Any, Literal

from pydantic import BaseModel, Field

from csan_dist.evaluation.metrics import Scores
from data_loaders.datasets.items import Modality

FORMAT = 1


class Spec(BaseModel, frozen=True):
    """What was asked for. Written once, when a name is first used."""

    format: int = FORMAT
    kind: str
    uid: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Tells this run from any other of the same name, also in MLflow."""
    started: float = Field(default_factory=time.time)
    experiment: str
    registered_name: str | None = None

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that decides the result. A name may only be continued with the same."""

    def params(self) -> dict[str, Any]:
        return self.identity()


class RunSpec(Spec, frozen=True):
    kind: Literal["run", "campaign"] = "run"
    dataset: str
    fingerprint: str
    method: str
    recipe: str
    settings: dict[str, Any]
    seed: int
    campaign: dict[str, Any] = {}
    """What a campaign searches, and how. Its `settings` are those of its first trial."""

    def identity(self) -> dict[str, Any]:
        fixed = {"kind": self.kind, "data_fingerprint": self.fingerprint, "method": self.method, "seed": self.seed}
        return fixed | self.settings | {f"campaign.{key}": value for key, value in self.campaign.items()}

    def params(self) -> dict[str, Any]:
        return self.identity() | {"dataset": self.dataset, "recipe": self.recipe}

    def as_config(self) -> dict[str, Any]:
        """The file for `csan train --config` that repeats this run."""
        return {"method": self.method, "recipe": self.recipe, "seed": self.seed, **self.settings}


class ComparisonSpec(Spec, frozen=True):
    kind: Literal["comparison"] = "comparison"
    datasets: dict[str, list[str]]
    """Each dataset's name, and the fingerprints of its folds."""
    variants: dict[str, dict[str, Any]]
    """Each row's name, and its method, recipe and settings."""
    seeds: int

    def identity(self) -> dict[str, Any]:
        return self.model_dump(include={"kind", "datasets", "variants", "seeds"})


class ClusteringSpec(Spec, frozen=True):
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
    cluster: int
    size: int
    tags: dict[str, float]
    """The most telling first, each with the share of the cluster's images that have it."""
    main_class: str | None
    in_main_class: int


class Clustering(BaseModel, frozen=True):
    images: int
    scored: int
    """The images with exactly one class, on which `acc` and `nmi` are measured."""
    acc: float | None
    nmi: float | None
    objective: float
    objectives: list[float]
    """Of each start, and last of their consensus."""
    clusters: list[Cluster]
    notes: list[str]


class Epoch(BaseModel, frozen=True):
    epoch: int
    val_map: float
    val_map_i2t: float
    val_map_t2i: float
    seconds: float
    """Since the data was opened, preprocessing and validation included, without the time between attempts."""
    losses: dict[str, float]
    pairs_per_second: float
    peak_memory_mb: float
    """Of the first worker: on its GPU if it has one."""
    workers: int
    attempt_from: int
    """The epoch whose checkpoint this attempt started from; 0 for none."""
    time: float


class Outcome(BaseModel, frozen=True):
    """How the latest attempt ended. The statuses are MLflow's."""

    status: Literal["FINISHED", "FAILED", "KILLED"]
    time: float
    error: str | None = None
    best_epoch: int | None = None
    val: Scores | None = None
    test: Scores | None = None
    pruned: bool = False
    """A trial that its campaign stopped for good."""
    winner: str | None = None
    """A campaign's best trial."""
    clustering: Clustering | None = None


class Mirrored(BaseModel, frozen=True):
    """Where the run stands in MLflow."""

    tracking_uri: str
    run_id: str
    model_uri: str | None = None
    outcome_time: float | None = None
    """Of the outcome that was mirrored, once all of the run has been."""
