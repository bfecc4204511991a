"""`csan train`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli import options
from csan_dist.cli.output import AsJson, Storage, run_and_print, where_in_mlflow
from csan_dist.reports.score_tables import score_table

if TYPE_CHECKING:
    from csan_dist.api.train import TrainResult
    from csan_dist.api.tune import TuneResult
    from csan_dist.training.records import Epoch


def command(
    dataset: Annotated[
        str | None, typer.Argument(metavar="[DATASET]", help="A dataset folder or URI. [default: the built-in digits]")
    ] = None,
    method: options.Method = None,
    recipe: options.Recipe = None,
    goal: options.Goal = None,
    assignments: options.Assignments = None,
    config: Annotated[str | None, typer.Option(metavar="FILE", help="A YAML file of settings.")] = None,
    workers: Annotated[
        str | None, typer.Option(metavar="N", help="Train on Ray with N workers, or an elastic range such as 2-8.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="[default: 0]")] = None,
    device: options.Device = "auto",
    name: options.Name = None,
    storage: Storage = None,
    experiment: options.Experiment = None,
    register: options.Register = None,
    as_json: AsJson = False,
) -> None:
    """Train, choose the epoch on validation, score on test, and register the model."""
    settings, worker_range = options.parse_assignments(assignments), options.parse_workers(workers)

    def work() -> TrainResult:
        return csan_dist.train(
            dataset,
            method=method,
            recipe=recipe,
            goal=goal,
            settings=settings,
            config=config,
            seed=seed,
            workers=worker_range,
            device=device,
            name=name,
            storage=storage,
            experiment=experiment,
            register=register,
            on_epoch=_Progress(),
        )

    run_and_print(work, lambda result: describe(result, storage), as_json)


class _Progress:
    """A line for each epoch, or each second where epochs are quicker."""

    def __init__(self) -> None:
        self._next_at = -1.0

    def __call__(self, epoch: Epoch) -> None:
        if epoch.seconds >= self._next_at:
            self._next_at = epoch.seconds + 1
            speed = f"{epoch.pairs_per_second:,.0f} pairs/s"
            figures = {"MAP": epoch.val_map, "mean recall": epoch.val_mean_recall}
            shown = "  ".join(f"{name} {value:.4f}" for name, value in figures.items() if value is not None)
            print(f"epoch {epoch.epoch:>4}  val {shown}  {epoch.seconds:6.1f} s  {speed}", file=sys.stderr)


def describe(result: TrainResult, storage: str | None) -> str:
    """The result as the command prints it."""
    resumed = f", resumed after epoch {result.resumed_from_epoch}" if result.resumed_from_epoch else ""
    kept = f"best epoch {result.best_epoch} of" if result.best_epoch else "the untrained model kept after epoch"
    heading = f"{result.name}: goal {result.goal}, {kept} {len(result.history)}{resumed}"
    return f"{heading}\n{describe_model(result, storage)}"


def describe_model(result: TrainResult | TuneResult, storage: str | None) -> str:
    """A model's scores, and where it was saved and registered."""
    splits = {"val": result.val} | ({"test": result.test} if result.test else {})
    lines = [
        "",
        score_table(splits),
        "",
        *(f"Note        {note}" for note in result.notes),
        f"Model       {result.model}",
    ]
    if result.model_uri:
        lines.append(f"Registered  {result.model_uri}")
    return "\n".join([*lines, f"MLflow      {where_in_mlflow(storage, result.model_uri is not None)}"])
