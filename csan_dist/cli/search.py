"""`csan search`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

import csan_dist
from csan_dist.cli.options import Device
from csan_dist.cli.output import AsJson, Storage, run_and_print
from csan_dist.reports.text import aligned

if TYPE_CHECKING:
    from csan_dist.searching.index import Results


def command(
    index: Annotated[str, typer.Argument(metavar="INDEX", help="From `csan index`.")],
    text: Annotated[
        list[str] | None, typer.Option(metavar="SENTENCE", help="Find images for a sentence. Repeatable.")
    ] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Find texts for an image. Repeatable.")
    ] = None,
    id: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="Ask with an indexed item. Repeatable.")
    ] = None,
    features: Annotated[str | None, typer.Option(metavar="FILE[:KEY]", help="Ask with each row of features.")] = None,
    modality: Annotated[
        Literal["image", "text"] | None,
        typer.Option("--from", case_sensitive=False, help="What --id or --features is."),
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="Results for each query.")] = 10,
    exact: Annotated[bool, typer.Option("--exact", help="Ignore the approximate index.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a contact sheet to this new file.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Refuse an index of another model.")
    ] = None,
    storage: Storage = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Find the items of the other modality that fit a query best."""

    def work() -> Results:
        rows = None
        if features is not None:
            from data_loaders.sources.catalog import read_features

            rows = read_features(features)
        results = csan_dist.search(
            index,
            text=text,
            image=image,
            id=id,
            features=rows,
            modality=modality,
            k=k,
            exact=exact,
            model=model,
            storage=storage,
            device=device,
        )
        if html:
            csan_dist.contact_sheet(results, html, title="; ".join(text or image or id or [features or ""]))
        return results

    run_and_print(work, describe, as_json)


def describe(found: Results) -> str:
    """The results as a table, with a column for the query's number if there were several.

    Args:
        found: What the search returned.
    """
    several = found.results[-1].query > 0
    rows = [["query", "score", "id", "label", found.modality]]
    for hit in found.results:
        shown = (hit.path if found.modality == "image" else hit.caption) or ""
        rows.append([str(hit.query), f"{hit.score:.4f}", hit.id, hit.label_text, shown.partition("\n")[0]])
    if not any(row[-1] for row in rows[1:]):
        rows[0][-1] = ""
    return aligned([row if several else row[1:] for row in rows])
