"""`csan inspect`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli.output import AsJson, DatasetArgument, run_and_print
from csan_dist.reports.text import aligned

if TYPE_CHECKING:
    from csan_dist.api.inspect_dataset import DatasetSummary


def command(
    dataset: DatasetArgument,
    verify: Annotated[bool, typer.Option("--verify", help="Read every value back and check its checksum.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's splits, sizes, captions, classes, columns and fingerprint."""
    run_and_print(lambda: csan_dist.inspect_dataset(dataset, verify=verify), describe, as_json)


def describe(summary: DatasetSummary) -> str:
    """Put a dataset's summary into words.

    Args:
        summary: What the dataset holds.

    Returns:
        A line for each fact, without those that do not apply to it.
    """
    return aligned(summary.facts())
