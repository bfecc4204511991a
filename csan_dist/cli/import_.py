from typing import Annotated

import typer

import csan_dist
from csan_dist.cli.inspect import describe
from csan_dist.cli.output import AsJson, run_and_print

Out = Annotated[str, typer.Option(metavar="DATASET", help="A new folder, or an s3:// or gs:// URI.")]
Splits = Annotated[str | None, typer.Option(metavar="FILE[:COLUMN]", help="A table that gives each id its split.")]
Seed = Annotated[int, typer.Option(help="Seeds the cut of any split that the data lacks.")]
ValFromTest = Annotated[int, typer.Option(metavar="N", help="Make the first N test rows the validation split.")]
AllowUnseen = Annotated[bool, typer.Option("--allow-unseen-classes", help="Accept classes that are not in train.")]


def command(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...")],
    out: Out,
    splits: Splits = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Turn feature files into a dataset, or split a dataset anew."""
    run_and_print(lambda: csan_dist.import_dataset(sources, out, splits=splits, seed=seed), describe, as_json)
