from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

import csan_dist
from csan_dist.cli.output import AsJson, Storage, run_and_print
from csan_dist.reports.text import aligned

if TYPE_CHECKING:
    from csan_dist.searching.index import Results


def command(
    index: Annotated[str, typer.Argument(metavar="INDEX", help="From `csan index`.")],
    text: Annotated[str | None, typer.Option(metavar="SENTENCE", help="Find images for a sentence.")] = None,
    image: Annotated[str | None, typer.Option(metavar="FILE", help="Find texts for an image.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Ask with an indexed item.")] = None,
    features: Annotated[str | None, typer.Option(metavar="FILE[:KEY]", help="Ask with each row of features.")] = None,
    modality: Annotated[
        Literal["image", "text"] | None,
        typer.Option("--from", case_sensitive=False, help="What --id or --features is."),
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="Results for each query.")] = 10,
    exact: Annotated[bool, typer.Option("--exact", help="Even if the index is approximate.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a contact sheet to this new file.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Refuse an index of another model.")
    ] = None,
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Find the items of the other modality that fit a query best."""

    def work() -> Results:
        rows = None
        if features is not None:
            from data_loaders.sources.catalog import read_features

            rows = read_features(features)
        query = {"text": text, "image": image, "id": id, "features": rows, "modality": modality}
        results = csan_dist.search(index, model=model, storage=storage, k=k, exact=exact, **query)
        if html:
            csan_dist.contact_sheet(results, html, title=text or image or id or features or "")
        return results

    run_and_print(work, describe, as_json)


def describe(found: Results) -> str:
    several = found.results[-1].query > 0
    rows = [["query", "score", "id", "label", found.modality]]
    for hit in found.results:
        shown = (hit.path if found.modality == "image" else hit.caption) or ""
        rows.append([str(hit.query), f"{hit.score:.4f}", hit.id, hit.label_text, shown.partition("\n")[0]])
    if not any(row[-1] for row in rows[1:]):
        rows[0][-1] = ""
    return aligned([row if several else row[1:] for row in rows])
