"""What the folder of a training run records. A campaign's folder is one of these, with a winner among its children."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from csan_dist.evaluation.diagnosis import NEAR_CHANCE, is_near_chance
from csan_dist.evaluation.goals import TITLES, Goal
from csan_dist.evaluation.scores import Scores
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.records import Outcome, Results, Spec, StepMetrics
from csan_dist.training import choosing
from csan_dist.training.choosing import ChoosesOn
from data_loaders.common.storage import Location, parsed

BEST_CONFIG = "best.yaml"


class RunSpec(Spec, frozen=True):
    """What was asked of a run. Format 1 lacks the fields from `goal` on, whose defaults describe it."""

    format: int = 2
    kind: Literal["run", "campaign"] = "run"
    dataset: str
    """Where the dataset was."""
    fingerprint: str
    """The dataset's."""
    method: str
    recipe: str
    settings: dict[str, Any]
    """Every setting of the method. Those of a campaign are its first trial's."""
    seed: int
    campaign: dict[str, Any] = Field(default_factory=dict)
    """What a campaign searches, and how."""
    goal: Goal = "class"
    shares_space: bool = False
    """Whether the image and text features can be compared as they are."""
    chooses_on: ChoosesOn = "val"
    """The rows on which epochs are compared."""
    given: list[str] | None = None
    """The settings that the user chose, and `goal` if that was chosen. All else was a default. None if unknown."""

    def identity(self) -> dict[str, Any]:
        fixed = {"kind": self.kind, "data_fingerprint": self.fingerprint, "method": self.method, "seed": self.seed}
        searched = {f"campaign.{key}": value for key, value in self.campaign.items()}
        return fixed | {"goal": self.goal} | self.settings | searched

    def differences(self, earlier: Self) -> dict[str, tuple[Any, Any]]:
        """A default that has changed since is no difference: the same command continues with the earlier value."""
        chosen = {*(self.given or ()), *(earlier.settings if earlier.given is None else earlier.given)}
        if self.recipe != earlier.recipe:
            chosen |= earlier.settings.keys()
        defaults = (self.settings.keys() | earlier.settings.keys()) - chosen
        return {key: change for key, change in super().differences(earlier).items() if key not in defaults}

    def params(self) -> dict[str, Any]:
        return self.identity() | {"dataset": self.dataset, "recipe": self.recipe}

    def with_seed(self, seed: int) -> RunSpec:
        """Another run, which differs only in its seed."""
        return RunSpec(**self.model_dump(exclude={"uid", "seed"}), seed=seed)

    def as_config(self) -> dict[str, Any]:
        """The file for `csan train --config` that repeats this run."""
        return {"method": self.method, "recipe": self.recipe, "goal": self.goal, "seed": self.seed, **self.settings}


class Epoch(BaseModel, frozen=True):
    """The record of one epoch. Of the validation measures, it has those that the run's goal reads."""

    epoch: int
    """Counted from 1."""
    val_map: float | None = None
    val_map_i2t: float | None = None
    val_map_t2i: float | None = None
    val_mean_recall: float | None = None
    val_score: float = Field(default_factory=lambda fields: fields["val_map"])
    """The goal's score. Format 1 lacks it, and always had the goal `class`."""
    seconds: float
    """Since the data was opened, preprocessing and validation included, without the time between attempts."""
    losses: dict[str, float]
    """The mean of each loss term."""
    pairs_per_second: float
    """Over all workers, without validation."""
    peak_memory_mb: float
    """Of the first worker: on its GPU if it has one."""
    workers: int
    attempt_from: int
    """The epoch whose checkpoint this attempt started from; 0 for none."""
    time: float
    """When it ended, in seconds since 1970."""

    def figures(self) -> dict[str, float]:
        """The validation measures that there are, without the `val_` in their names."""
        present = self.model_dump(exclude_none=True)
        return {name.removeprefix("val_"): value for name, value in present.items() if name.startswith("val_")}


class RunOutcome(Outcome, frozen=True):
    """How a run ended. The scores are those of its saved model."""

    best_epoch: int | None = None
    """The epoch that was kept; 0 if the untrained model was."""
    val: Scores | None = None
    held_out: Scores | None = None
    """On the training rows that chose in the val split's place, if any did."""
    test: Scores | None = None
    pruned: bool = False
    """Whether this is a trial that its campaign stopped for good."""
    winner: str | None = None
    """The name of a campaign's best trial."""

    @property
    def chosen_on(self) -> Scores | None:
        """The scores on the rows that chose the model, by which models are compared with each other."""
        return self.held_out or self.val


class TrainingFolder(RunFolder):
    """The run folder of a training run or a campaign."""

    @property
    def checkpoints(self) -> Location:
        return self.location / "checkpoints"

    @property
    def test_samples(self) -> Location:
        """Each test item's part in the goal's score, for paired comparisons."""
        return self.location / "test-precisions.json"

    @property
    def untrained_samples(self) -> Location:
        """The same for the untrained model, where there is one."""
        return self.location / "untrained-precisions.json"

    def spec(self) -> RunSpec:
        return self.read_spec(RunSpec)

    def earlier_spec(self) -> RunSpec | None:
        """The spec of the run or campaign that this name already holds, if it holds one."""
        return self.spec() if self.exists() and self.kind() in ("run", "campaign") else None

    def outcome(self) -> RunOutcome | None:
        return self.read_outcome(RunOutcome)

    def child(self, name: str) -> TrainingFolder:
        """A trial of a campaign."""
        return TrainingFolder(self.child_runs / name)

    def children(self) -> list[TrainingFolder]:
        return training_runs_in(self.child_runs)

    def journal(self, after: int = 0) -> list[Epoch]:
        """The epochs after this one. Each has a file of its own, since object stores cannot append."""
        return [parsed(self._epoch_file(number), Epoch) for number in self._journalled() if number > after]

    def append(self, epoch: Epoch) -> None:
        """Adds an epoch to the journal."""
        self._epoch_file(epoch.epoch).write_json(epoch.model_dump(exclude_none=True))

    def rewind(self, epoch: int) -> None:
        """Forgets the epochs after this one, which a resumed run will train again."""
        for number in reversed(self._journalled()):
            if number > epoch:
                self._epoch_file(number).delete()

    def notes(self) -> list[str]:
        """What the user should know of a finished run's model."""
        spec, outcome = self.spec(), self.outcome()
        notes = [choosing.NOTES[spec.chooses_on]] if spec.chooses_on in choosing.NOTES else []
        if outcome and outcome.best_epoch == 0:
            notes.append("Training did not beat the plain features on validation, so the model is the untrained one.")
        return notes + self.objections()

    def step_metrics(self, after: int) -> list[StepMetrics]:
        def metrics(epoch: Epoch) -> dict[str, float]:
            numbers = epoch.model_dump(exclude={"epoch", "losses", "time", "attempt_from"}, exclude_none=True)
            return numbers | {f"loss_{name}": value for name, value in epoch.losses.items()}

        return [StepMetrics(epoch.epoch, epoch.time, metrics(epoch)) for epoch in self.journal(after)]

    def results(self) -> Results:
        spec, outcome = self.spec(), self.outcome()
        if not (outcome and outcome.val and outcome.chosen_on) or outcome.best_epoch is None:
            return Results()
        splits = {"val": outcome.val, "held_out": outcome.held_out, "test": outcome.test}
        numbers = {
            f"{split}_{name}": value
            for split, scores in splits.items()
            for name, value in (scores.headline() if scores else {}).items()
        }
        documents = {"scores.json": outcome.model_dump(include=set(splits))}
        if outcome.winner:
            documents[BEST_CONFIG] = self.child(outcome.winner).spec().as_config()
        tags = {name: repr(value) for name, value in numbers.items() if name.endswith(("_map", "_mean_recall"))}
        tags |= {"goal": spec.goal, "chooses_on": spec.chooses_on}
        if objections := self.objections():
            tags["objection"] = " ".join(objections)
        metrics = {f"best_{name}" if name.startswith("val_") else name: value for name, value in numbers.items()}
        return Results(metrics | {"best_epoch": outcome.best_epoch}, outcome.best_epoch, documents, model_tags=tags)

    def objections(self) -> list[str]:
        """Why the model is not fit to be promoted."""
        spec, outcome = self.spec(), self.outcome()
        if not (outcome and (scores := outcome.chosen_on)) or spec.chooses_on == "nothing":
            return []
        objections = [NEAR_CHANCE] if is_near_chance(scores, spec.goal) else []
        ours, plain = scores.score(spec.goal), scores.untrained.score(spec.goal) if scores.untrained else None
        if ours is not None and plain is not None and ours < plain:
            objections.append(
                f"The model loses to the plain features on validation: its {TITLES[spec.goal]} is {ours:.4f}, "
                f"and theirs {plain:.4f}."
            )
        return objections

    def _epoch_file(self, epoch: int) -> Location:
        return self.location / "journal" / f"{epoch:06d}.json"

    def _journalled(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in (self.location / "journal").names())
        return [int(stem) for stem in stems if stem.isdecimal()]


def training_runs_in(location: Location) -> list[TrainingFolder]:
    """The runs in a folder of trials, in the order of their names."""
    return [run for name in location.names() if (run := TrainingFolder(location / name)).exists()]
