"""The run folder: the record of a run, of which MLflow holds a copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from csan_dist.models.card import CARD
from csan_dist.tracking.records import Mirrored, Outcome, Results, Spec, StepMetrics
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location, check_format, parsed

SPEC = "run.json"
_CHILDREN = "trials"

AnySpec = TypeVar("AnySpec", bound=Spec)
AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)


@dataclass(frozen=True)
class RunFolder:
    """What all kinds of run keep. Each kind has a subclass, which reads its own schema and says what MLflow gets."""

    location: Location

    @property
    def storage(self) -> Location:
        """The folder of runs that holds this one, or its parent."""
        outer = self.location.parent
        return outer.parent.parent if outer.name == _CHILDREN and RunFolder(outer.parent).exists() else outer

    @property
    def model(self) -> Location:
        return self.location / "model"

    @property
    def report(self) -> Location:
        return self.location / "report.html"

    @property
    def mirror_record(self) -> Location:
        return self.location / "mlflow.json"

    @property
    def child_runs(self) -> Location:
        """The folder that holds a campaign's trials, or a comparison's runs."""
        return self.location / _CHILDREN

    @contextmanager
    def ray_files(self) -> Iterator[Location]:
        """Where Ray Train and Tune may keep their own state, which we never read. It is removed after the block."""
        location = self.location / "ray"
        try:
            yield location
        finally:
            with suppress(OSError):
                location.delete()

    def exists(self) -> bool:
        return (self.location / SPEC).is_file()

    def has_model(self) -> bool:
        return (self.model / CARD).is_file()

    def is_finished(self) -> bool:
        outcome = self.read_outcome(Outcome)
        return outcome is not None and outcome.status == "FINISHED"

    def kind(self) -> str:
        """The `kind` of the run's spec."""
        return parsed(self.location / SPEC, Spec).kind

    def spec(self) -> Spec:
        """What was asked for."""
        return self.read_spec(Spec)

    def outcome(self) -> Outcome | None:
        """How the latest attempt ended; None while one is under way."""
        return self.read_outcome(Outcome)

    def children(self) -> Sequence[RunFolder]:
        """The runs that MLflow nests under this one."""
        return []

    def step_metrics(self, after: int) -> list[StepMetrics]:
        """The figures of the steps after this one."""
        return []

    def results(self) -> Results:
        """What MLflow gets now that the run has ended."""
        return Results()

    def read_spec(self, schema: type[AnySpec]) -> AnySpec:
        """The spec in a kind's schema. One of a newer format than the schema's is refused."""
        header = (self.location / SPEC).read_json()
        kind = parsed(self.location / SPEC, Spec, header).kind
        check_format(header, kind, schema.model_fields["format"].default, self.location)
        return parsed(self.location / SPEC, schema, header)

    def read_outcome(self, schema: type[AnyOutcome]) -> AnyOutcome | None:
        """The outcome in a kind's schema, if there is one."""
        file = self.location / "outcome.json"
        return parsed(file, schema) if file.is_file() else None

    def set_outcome(self, outcome: Outcome | None) -> None:
        """Records how an attempt ended, or with None that a new one is under way."""
        file = self.location / "outcome.json"
        if outcome:
            file.write_json(outcome.model_dump(), durable=True)
        else:
            file.delete()

    def refuse_other_than(self, wanted: Spec) -> None:
        """Refuses if this name holds a run that differs from the wanted one in anything that decides its result."""
        if not self.exists():
            return
        kind = self.kind()
        changes = wanted.differences(self.spec()) if kind == wanted.kind else {"kind": (kind, wanted.kind)}
        if changes:
            # Another method has other settings throughout, and listing them would say nothing more.
            shown = {"method": changes["method"]} if "method" in changes else changes
            differences = "; ".join(f"{key} was {before}, now {now}" for key, (before, now) in shown.items())
            raise UserError(
                f"{self.location} holds a run with other settings or data: {differences}.\nChoose another name."
            )

    def adopt(self, wanted: Spec) -> None:
        """Records a new run, unless this name already holds an equal one."""
        self.refuse_other_than(wanted)
        if not self.exists():
            (self.location / SPEC).write_json(wanted.model_dump(), durable=True)

    def rename(self, experiment: str | None, registered_name: str | None) -> None:
        """Takes the names that a later attempt gives. A run that has reached MLflow stays in its experiment."""
        spec, mirrored = self.spec(), self.mirrored()
        given = {"experiment": None if mirrored else experiment, "registered_name": registered_name}
        renamed = spec.model_copy(update={key: name for key, name in given.items() if name})
        if renamed != spec:
            self.mirror_again()
            (self.location / SPEC).write_json(renamed.model_dump(), durable=True)

    def mirrored(self) -> Mirrored | None:
        """Where the run stands in MLflow; None if it has not arrived there."""
        return parsed(self.mirror_record, Mirrored) if self.mirror_record.is_file() else None

    def set_mirrored(self, mirrored: Mirrored) -> None:
        self.mirror_record.write_json(mirrored.model_dump())

    def mirror_again(self) -> None:
        """Makes the next push send the run's results once more."""
        if mirrored := self.mirrored():
            self.set_mirrored(mirrored.model_copy(update={"outcome_time": None}))
