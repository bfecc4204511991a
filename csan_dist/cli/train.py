"""`csan train`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli import options
from csan_dist.cli.evaluate import score_table
from csan_dist.cli.output import AsJson, Storage, run_and_print, where_in_mlflow

if TYPE_CHECKING:
    from csan_dist.api.train import TrainResult
    from csan_dist.api.tune import TuneResult
    from csan_dist.tracking.records import Epoch


def command(
    dataset: Annotated[
        str | None, typer.Argument(metavar="[DATASET]", help="A dataset folder or URI. [default: the built-in digits]")
    ] = None,
    method: options.Method = None,
    recipe: options.Recipe = None,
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
            print(
                f"epoch {epoch.epoch:>4}  val MAP {epoch.val_map:.4f}  {epoch.seconds:6.1f} s  {speed}", file=sys.stderr
            )


def describe(result: TrainResult, storage: str | None) -> str:
    """The result as the command prints it."""
    resumed = f", resumed after epoch {result.resumed_from_epoch}" if result.resumed_from_epoch else ""
    heading = f"{result.name}: best epoch {result.best_epoch} of {len(result.history)}{resumed}"
    return f"{heading}\n{describe_model(result, storage)}"


def describe_model(result: TrainResult | TuneResult, storage: str | None) -> str:
    """A model's scores, and where it was saved and registered."""
    splits = {"val": result.val} | ({"test": result.test} if result.test else {})
    lines = ["", score_table(splits), "", f"Model       {result.model}"]
    if result.model_uri:
        lines.append(f"Registered  {result.model_uri}")
    return "\n".join([*lines, f"MLflow      {where_in_mlflow(storage, result.model_uri is not None)}"])
