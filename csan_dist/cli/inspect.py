"""`csan inspect`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli.output import AsJson, DatasetArgument, run_and_print
from csan_dist.reports.text import aligned

if TYPE_CHECKING:
    from csan_dist.api.inspect_dataset import DatasetSummary

# About two lines of names. `--json` gives them all.
CLASSES_SHOWN = 20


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
    names = ", ".join(summary.classes[:CLASSES_SHOWN]) + (", ..." if len(summary.classes) > CLASSES_SHOWN else "")
    classes = f"{len(summary.classes)}{', several a row' if summary.multi_label else ''}: {names}"
    items = ", ".join(f"{rows:,} {name}" for name, rows in summary.splits.items())
    lacking = {
        "unlabelled": summary.unlabelled,
        "without an image": summary.without_image,
        "without text": summary.without_text,
    }
    incomplete = ", ".join(f"{count:,} {what}" for what, count in lacking.items() if count)
    captions = f"{summary.captions:,}, up to {summary.most_captions:,} an item"
    fields = [
        ("Dataset", summary.dataset),
        ("Items", f"{items} ({incomplete})" if incomplete else items),
        ("Captions", captions if summary.most_captions > 1 else ""),
        ("Dimensions", f"{summary.image_dim} image, {summary.text_dim} text"),
        ("Classes", classes if summary.classes else "none"),
        ("Columns", ", ".join(summary.columns)),
        ("Stored", f"{summary.bytes / 1e6:,.1f} MB in {summary.shards} shards"),
        ("Fingerprint", summary.fingerprint),
        *(("Note", note) for note in summary.notes),
    ]
    return aligned([(name, text) for name, text in fields if text])
