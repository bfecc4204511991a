"""`csan tune`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli import options
from csan_dist.cli.output import AsJson, DatasetArgument, Storage, run_and_print
from csan_dist.cli.train import describe_model
from csan_dist.evaluation.goals import TITLES

if TYPE_CHECKING:
    from csan_dist.api.tune import TuneResult


def command(
    dataset: DatasetArgument,
    campaign: Annotated[str | None, typer.Option(metavar="FILE", help="What to search; see tune/.")] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="[default: the campaign's]")] = None,
    method: options.Method = None,
    recipe: options.Recipe = None,
    goal: options.Goal = None,
    assignments: options.Assignments = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Workers of each trial. [default: 1]")] = None,
    seed: int = 0,
    device: options.Device = "auto",
    name: options.Name = None,
    storage: Storage = None,
    experiment: options.Experiment = None,
    register: options.Register = None,
    as_json: AsJson = False,
) -> None:
    """Search settings on validation with Ray Tune; score and register the winner."""
    settings = options.parse_assignments(assignments)

    def work() -> TuneResult:
        return csan_dist.tune(
            dataset,
            campaign=campaign,
            trials=trials,
            workers=workers,
            method=method,
            recipe=recipe,
            goal=goal,
            settings=settings,
            seed=seed,
            device=device,
            name=name,
            storage=storage,
            experiment=experiment,
            register=register,
        )

    run_and_print(work, lambda result: describe(result, storage), as_json)


def describe(result: TuneResult, storage: str | None) -> str:
    """The result as the command prints it."""
    score = result.starting_val_score
    start = "failed" if score is None else f"had val {TITLES[result.goal]} {score:.4f}"
    return "\n".join(
        [
            f"{result.name}: {result.trials} trials, {result.epochs} epochs. The starting settings {start}.",
            f"Best: {' '.join(f'{key}={result.best[key]}' for key in result.searched)}",
            describe_model(result, storage),
            f"Settings    {result.config}",
        ]
    )
