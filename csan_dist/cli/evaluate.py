from __future__ import annotations

from typing import Annotated

import typer

import csan_dist
from csan_dist.cli import options
from csan_dist.cli.output import AsJson, DatasetArgument, ModelArgument, Storage, run_and_print
from csan_dist.reports.score_tables import score_table


def command(
    model: ModelArgument,
    dataset: DatasetArgument,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, val or test.")] = "test",
    k: Annotated[list[int] | None, typer.Option("-k", "--k", help="Also give MAP at this k. Repeatable.")] = None,
    queries: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also score your own queries: a table of query, id and grade.")
    ] = None,
    device: options.Device = "auto",
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Score a saved model, or a plain encoder by its name. --json adds MAP per class and the precision curves."""
    run_and_print(
        lambda: csan_dist.evaluate(
            model, dataset, split=split, k=k or (), queries=queries, device=device, storage=storage
        ),
        lambda scores: score_table({split: scores}),
        as_json,
    )
