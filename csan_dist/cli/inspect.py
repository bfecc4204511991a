from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli.output import AsJson, DatasetArgument, run_and_print
from csan_dist.reports.text import aligned

if TYPE_CHECKING:
    from csan_dist.api.inspect_dataset import DatasetSummary

CLASSES_SHOWN = 20


def command(
    dataset: DatasetArgument,
    verify: Annotated[bool, typer.Option("--verify", help="Read every value back and check its checksum.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's splits, sizes, classes and fingerprint."""
    run_and_print(lambda: csan_dist.inspect_dataset(dataset, verify=verify), describe, as_json)


def describe(summary: DatasetSummary) -> str:
    names = ", ".join(summary.classes[:CLASSES_SHOWN]) + (", ..." if len(summary.classes) > CLASSES_SHOWN else "")
    pairs = ", ".join(f"{rows:,} {name}" for name, rows in summary.splits.items())
    fields = [
        ("Dataset", summary.dataset),
        ("Pairs", pairs + (f" ({summary.unlabelled:,} unlabelled)" if summary.unlabelled else "")),
        ("Dimensions", f"{summary.image_dim} image, {summary.text_dim} text"),
        ("Classes", f"{len(summary.classes)}{', several a row' if summary.multi_label else ''}: {names}"),
        ("Stored", f"{summary.bytes / 1e6:,.1f} MB in {summary.shards} shards"),
        ("Fingerprint", summary.fingerprint),
        *(("Note", note) for note in summary.notes),
    ]
    return aligned(fields)
