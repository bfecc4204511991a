"""What a run folder records."""

from typing import Any, Literal

from pydantic import BaseModel

from csan_dist.retrieval.metrics import Scores

FORMAT = 1


class RunSpec(BaseModel, frozen=True):
    """What was asked for. Written once, when a run's name is first used."""

    kind: Literal["run"] = "run"
    format: int = FORMAT
    uid: str
    """Tells this run from any other of the same name, also in MLflow."""
    started: float
    dataset: str
    fingerprint: str
    method: str
    recipe: str
    settings: dict[str, Any]
    seed: int
    experiment: str
    registered_name: str | None

    def identity(self) -> dict[str, Any]:
        """All that decides the result. A name may only be continued with the same."""
        return {"data fingerprint": self.fingerprint, "method": self.method, "seed": self.seed, **self.settings}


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
    """How the latest attempt ended. The statuses are MLflow's, and only FINISHED is final."""

    status: Literal["FINISHED", "FAILED", "KILLED"]
    time: float
    error: str | None = None
    best_epoch: int | None = None
    val: Scores | None = None
    test: Scores | None = None


class Mirrored(BaseModel, frozen=True):
    """Where the run stands in MLflow."""

    tracking_uri: str
    run_id: str
    model_uri: str | None = None
    outcome_time: float | None = None
    """Of the outcome that was mirrored, once all of the run has been."""
