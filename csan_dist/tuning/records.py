"""What a comparison's run folder records."""

from typing import Any, Literal

from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.names import plain_name
from csan_dist.tracking.records import Spec
from csan_dist.training.records import TrainingFolder, training_runs_in

_TITLE_LENGTH = 40
"""A dataset's title may be a whole path, of which the end says most."""


class ComparisonSpec(Spec, frozen=True):
    """What was asked of a comparison."""

    kind: Literal["comparison"] = "comparison"
    datasets: dict[str, list[str]]
    """Each dataset's title, and the fingerprints of its folds."""
    variants: dict[str, dict[str, Any]]
    """Each row's title, and its method, recipe and settings, with the goal if one was given."""
    seeds: int
    """How many runs each variant has on each fold."""

    def identity(self) -> dict[str, Any]:
        return self.model_dump(include={"kind", "datasets", "variants", "seeds"})


class ComparisonFolder(RunFolder):
    """The run folder of a comparison, which holds an ordinary run for each dataset, variant, fold and seed."""

    def spec(self) -> ComparisonSpec:
        return self.read_spec(ComparisonSpec)

    def children(self) -> list[TrainingFolder]:
        return training_runs_in(self.child_runs)

    def run(self, spec: ComparisonSpec, dataset: str, variant: str, fold: int, seed: int) -> TrainingFolder:
        """One of the runs. Its name starts with positions, since two titles may have the same plain form."""
        position = f"{list(spec.datasets).index(dataset)}.{list(spec.variants).index(variant)}"
        titles = f"{plain_name(dataset)[-_TITLE_LENGTH:]}-{plain_name(variant)}"
        return TrainingFolder(self.child_runs / f"{position}-{titles}-fold{fold}-seed{seed}")
