from typing import Annotated

import typer

import csan_dist
from csan_dist.cli.inspect import describe
from csan_dist.cli.output import AsJson, run_and_print


def command(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...")],
    out: Annotated[str, typer.Option(metavar="DATASET")],
    splits: Annotated[str | None, typer.Option(metavar="FILE[:COLUMN]")] = None,
    seed: int = 0,
    as_json: AsJson = False,
) -> None:
    """Turn feature files into a dataset, or split a dataset anew."""
    run_and_print(lambda: csan_dist.import_dataset(sources, out, splits=splits, seed=seed), describe, as_json)
