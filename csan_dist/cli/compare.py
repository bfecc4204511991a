"""`csan compare`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

import csan_dist
from csan_dist.cli import options
from csan_dist.cli.output import AsJson, Storage, run_and_print

if TYPE_CHECKING:
    from csan_dist.tuning.results import Comparison


def command(
    datasets: Annotated[list[str], typer.Argument(metavar="DATASET...")],
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="Each NAME or NAME:RECIPE. [default: all; with --ablate, csan]")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N")] = 3,
    folds: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table of id and a split column per fold.")
    ] = None,
    ablate: Annotated[bool, typer.Option("--ablate", help="Add CSAN without each of its five terms.")] = False,
    recipe: options.Recipe = None,
    goal: options.Goal = None,
    head: Annotated[
        Literal["none", "posterior", "hubness", "combined"] | None,
        typer.Option(case_sensitive=False, help="Give every method this head. [default: each its own]"),
    ] = None,
    assignments: options.Assignments = None,
    form: Annotated[
        Literal["text", "markdown", "latex", "csv"], typer.Option("--format", case_sensitive=False)
    ] = "text",
    device: options.Device = "auto",
    name: options.Name = None,
    storage: Storage = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="[default: comparisons]")] = None,
    as_json: AsJson = False,
) -> None:
    """Run methods x datasets x seeds on Ray, and print a paper's results table."""
    from csan_dist.reports.tables import FORMATS

    def work() -> Comparison:
        return csan_dist.compare(
            datasets,
            methods=methods.split(",") if methods else None,
            seeds=seeds,
            folds=folds,
            ablate=ablate,
            recipe=recipe or "default",
            goal=goal,
            head=head,
            settings=options.parse_assignments(assignments),
            device=device,
            name=name,
            storage=storage,
            experiment=experiment,
        )

    run_and_print(work, FORMATS[form], as_json)
