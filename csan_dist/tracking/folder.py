"""The run folder: the record of a run, of which MLflow holds a copy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from csan_dist.models.card import CARD
from csan_dist.tracking.records import FORMAT, ClusteringSpec, ComparisonSpec, Epoch, Mirrored, Outcome, RunSpec, Spec
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location, check_format, parsed

SPEC = "run.json"
BEST_CONFIG = "best.yaml"
_CHILDREN = "trials"
_SPECS: dict[str, type[Spec]] = {
    "run": RunSpec,
    "campaign": RunSpec,
    "comparison": ComparisonSpec,
    "clustering": ClusteringSpec,
}


@dataclass(frozen=True)
class RunFolder:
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
    def checkpoints(self) -> Location:
        return self.location / "checkpoints"

    @contextmanager
    def ray_files(self) -> Iterator[Location]:
        """Where Ray Train and Tune may keep their own state, which we never read."""
        location = self.location / "ray"
        try:
            yield location
        finally:
            with suppress(OSError):
                location.delete()

    def exists(self) -> bool:
        return (self.location / SPEC).is_file()

    @property
    def report(self) -> Location:
        return self.location / "report.html"

    @property
    def test_precisions(self) -> Location:
        """Each test pair's AP, for paired comparisons."""
        return self.location / "test-precisions.json"

    @property
    def assignments(self) -> Location:
        """A clustering's table of id and cluster."""
        return self.location / "clusters.parquet"

    def child(self, name: str) -> RunFolder:
        """A trial of a campaign, or a run of a comparison."""
        return RunFolder(self.location / _CHILDREN / name)

    def children(self) -> list[RunFolder]:
        return [child for child in map(self.child, (self.location / _CHILDREN).names()) if child.exists()]

    def spec(self) -> Spec:
        header = (self.location / SPEC).read_json()
        kind = next((kind for kind in _SPECS if isinstance(header, dict) and header.get("kind") == kind), "run")
        check_format(header, kind, FORMAT, self.location)
        return parsed(self.location / SPEC, _SPECS[kind], header)

    def run_spec(self) -> RunSpec:
        spec = self.spec()
        assert isinstance(spec, RunSpec)
        return spec

    def has_model(self) -> bool:
        return (self.model / CARD).is_file()

    def is_finished(self) -> bool:
        outcome = self.outcome()
        return outcome is not None and outcome.status == "FINISHED"

    def refuse_other_than(self, wanted: Spec) -> None:
        """Refuse if this name holds a run that differs in anything that decides its result."""
        if not self.exists():
            return
        before, now = self.spec().identity(), wanted.identity()
        keys = [key for key in before | now if before.get(key) != now.get(key)]
        if keys:
            shown = [key for key in ("kind", "method") if key in keys][:1] or keys
            differences = "; ".join(f"{key} was {before.get(key)}, now {now.get(key)}" for key in shown)
            raise UserError(
                f"{self.location} holds a run with other settings or data: {differences}.\nChoose another name."
            )

    def adopt(self, wanted: Spec) -> None:
        """Record a new run, unless this name already holds an equal one."""
        self.refuse_other_than(wanted)
        if not self.exists():
            (self.location / SPEC).write_json(wanted.model_dump(), durable=True)

    def rename(self, experiment: str | None, registered_name: str | None) -> None:
        """Names given to a later attempt count too, but a run that has reached MLflow stays in its experiment."""
        spec, mirrored = self.spec(), self.mirrored()
        given = {"experiment": None if mirrored else experiment, "registered_name": registered_name}
        renamed = spec.model_copy(update={key: name for key, name in given.items() if name})
        if renamed != spec:
            self.mirror_again()
            (self.location / SPEC).write_json(renamed.model_dump(), durable=True)

    def journal(self, after: int = 0) -> list[Epoch]:
        """A file per epoch, since object stores cannot append."""
        return [parsed(self._piece(n), Epoch) for n in self._journalled() if n > after]

    def append(self, epoch: Epoch) -> None:
        self._piece(epoch.epoch).write_json(epoch.model_dump())

    def rewind(self, epoch: int) -> None:
        """Forget the epochs after this one, which a resumed run will train again."""
        for number in reversed(self._journalled()):
            if number > epoch:
                self._piece(number).delete()

    def outcome(self) -> Outcome | None:
        file = self.location / "outcome.json"
        return parsed(file, Outcome) if file.is_file() else None

    def set_outcome(self, outcome: Outcome | None) -> None:
        file = self.location / "outcome.json"
        if outcome:
            file.write_json(outcome.model_dump(), durable=True)
        else:
            file.delete()

    def mirrored(self) -> Mirrored | None:
        file = self.location / "mlflow.json"
        return parsed(file, Mirrored) if file.is_file() else None

    def set_mirrored(self, mirrored: Mirrored) -> None:
        (self.location / "mlflow.json").write_json(mirrored.model_dump())

    def mirror_again(self) -> None:
        if mirrored := self.mirrored():
            self.set_mirrored(mirrored.model_copy(update={"outcome_time": None}))

    def _piece(self, epoch: int) -> Location:
        return self.location / "journal" / f"{epoch:06d}.json"

    def _journalled(self) -> list[int]:
        return [int(name[:-5]) for name in (self.location / "journal").names() if name[:-5].isdecimal()]
