"""`csan report`."""

from typing import Annotated

import typer

import csan_dist
from csan_dist.cli.output import AsJson, Storage, run_and_print


def command(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="The name or folder of a run, campaign, comparison or clustering.")
    ],
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Also write the report here.")] = None,
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Write one self-contained HTML report, and log it to MLflow."""
    run_and_print(lambda: csan_dist.report(run, out=out, storage=storage), lambda result: result.report, as_json)
