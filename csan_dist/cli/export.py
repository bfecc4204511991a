"""`csan export`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli.output import AsJson, Storage, run_and_print

if TYPE_CHECKING:
    from csan_dist.api.export import ModelExport
    from csan_dist.searching.export import IndexExport


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="An index; or a model's folder, a URI such as models:/NAME/1, or an encoder's name."
        ),
    ],
    out: Annotated[
        str, typer.Option(metavar="PATH", help="A new folder for a model, or a new file for an index. May be a URI.")
    ],
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Write a model as ONNX, or an index as Parquet."""
    run_and_print(lambda: csan_dist.export(source, out, storage=storage), describe, as_json)


def describe(result: ModelExport | IndexExport) -> str:
    """Says what was written.

    Args:
        result: What `export` returned.
    """
    from csan_dist.api.export import ModelExport

    if isinstance(result, ModelExport):
        lines = [f"Wrote the model to {result.path}. Its vectors have {result.width} numbers; rank by inner product."]
        lines += [f"  {modality} inputs: {', '.join(names)}" for modality, names in result.inputs.items()]
    else:
        lines = [f"Wrote {result.items:,} items to {result.path}, with {', '.join(result.vector_columns)}."]
        lines.append(f"The vectors have {result.width} numbers; rank by cosine.")
        if result.query_padding:
            zeros = f"{result.query_padding} zero{'s' * (result.query_padding > 1)}"
            lines.append(f"Append {zeros} to a query vector from the model.")
    return "\n".join(lines)
