"""What every run folder records. Each kind of run extends these with a schema of its own."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from data_loaders.common.storage import Location


class Spec(BaseModel, frozen=True):
    """What was asked for. It is written once, when a name is first used."""

    format: int = 1
    """The version of the stored form. A kind's default is the newest that it reads."""
    kind: str
    uid: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Tells this run from any other of the same name, also in MLflow."""
    started: float = Field(default_factory=time.time)
    """In seconds since 1970."""
    experiment: str
    """The MLflow experiment."""
    registered_name: str | None = None
    """The registered model that the run's model becomes a version of, if any."""

    def identity(self) -> dict[str, Any]:
        """All that decides the result."""
        return {"kind": self.kind}

    def differences(self, earlier: Self) -> dict[str, tuple[Any, Any]]:
        """Why this cannot continue an earlier run: for each thing that differs, what it was and what it is now."""
        before, now = earlier.identity(), self.identity()
        return {key: (before.get(key), now.get(key)) for key in before | now if before.get(key) != now.get(key)}

    def params(self) -> dict[str, Any]:
        """The run's parameters in MLflow."""
        return self.identity()


class Outcome(BaseModel, frozen=True):
    """How the latest attempt ended."""

    status: Literal["FINISHED", "FAILED", "KILLED"]
    """As MLflow names them."""
    time: float
    """In seconds since 1970."""
    error: str | None = None
    """The cause of a failure."""


class Mirrored(BaseModel, frozen=True):
    """Where the run stands in MLflow."""

    tracking_uri: str
    """The store, without credentials."""
    run_id: str
    model_uri: str | None = None
    """The registered version, once there is one."""
    outcome_time: float | None = None
    """The time of the outcome that was mirrored, once all of the run has been."""


@dataclass(frozen=True)
class StepMetrics:
    """The figures of one step of a run, such as an epoch."""

    step: int
    time: float
    """In seconds since 1970."""
    metrics: Mapping[str, float]
    """They must include `seconds`, by which the mirror finds the last step that MLflow has."""


@dataclass(frozen=True)
class Results:
    """What MLflow gets once a run has ended."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    step: int = 0
    """The step at which to log the metrics."""
    documents: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """Artifacts by name, whose ending says whether they are written as JSON or as YAML."""
    files: Sequence[Location] = ()
    """Further artifacts."""
    model_tags: Mapping[str, str] = field(default_factory=dict)
    """The tags of the registered version. Without any, there is no model to register."""
