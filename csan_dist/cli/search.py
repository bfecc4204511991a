"""`csan search`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

import csan_dist
from csan_dist.cli.options import Device
from csan_dist.cli.output import AsJson, Storage, run_and_print
from csan_dist.reports.text import aligned
from csan_dist.runtime import devices

if TYPE_CHECKING:
    from csan_dist.searching.results import Results

_CAPTION_CHARACTERS = 80  # With a score, an id and a label before it, this still fits a wide terminal.


def command(
    index: Annotated[str, typer.Argument(metavar="INDEX", help="From `csan index`.")],
    text: Annotated[list[str] | None, typer.Option(metavar="SENTENCE", help="Ask with a sentence. Repeatable.")] = None,
    image: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Ask with an image. Repeatable.")] = None,
    id: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="Ask with an indexed item. Repeatable.")
    ] = None,
    features: Annotated[str | None, typer.Option(metavar="FILE[:KEY]", help="Ask with each row of features.")] = None,
    modality: Annotated[
        Literal["image", "text"] | None,
        typer.Option("--from", case_sensitive=False, help="What --id or --features is."),
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="Results for each query.")] = 10,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="Find only such items. Repeatable; one column's values add up."),
    ] = None,
    among: Annotated[
        Literal["image", "text"] | None,
        typer.Option(case_sensitive=False, help="The modality of the results. [default: the other one]"),
    ] = None,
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
    """Find the items that fit a query best."""

    def work() -> Results:
        from csan_dist.searching.filters import parse_where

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
            where=parse_where(where),
            among=among,
            model=model,
            storage=storage,
            device=device,
        )
        if html:
            csan_dist.contact_sheet(results, html, title="; ".join(text or image or id or [features or ""]))
        return results

    run_and_print(work, describe, as_json)
    if text:
        speed_up_later_searches(index, device)


def speed_up_later_searches(index: str, device: devices.Device) -> None:
    """Has the index's text encoder converted in the background, if this machine has not done that yet.

    Args:
        index: The index's folder or URI.
        device: The value of --device. Only a CPU runs the converted encoder.
    """
    from csan_dist.encoders.fast.queries import prepare_for_queries

    if devices.local_device(device).type == "cpu":
        encoders = csan_dist.Index(index).read(lambda version: version.model_card).encoders
        prepare_for_queries(encoders.get("text"), in_background=True)


def describe(found: Results) -> str:
    """The results as a table, without the columns that say nothing.

    Args:
        found: What the search returned.
    """
    hits = found.results
    if not hits:
        return "No item matches."
    columns = {
        "query": [str(hit.query) if hits[-1].query else "" for hit in hits],
        "score": [f"{hit.score:.4f}" for hit in hits],
        "id": [hit.id for hit in hits],
        "label": [hit.label_text for hit in hits],
        "caption": [_shortened((hit.caption or "").partition("\n")[0]) for hit in hits],
        "image": [hit.path or "" for hit in hits] if found.modality == "image" else [],
    }
    return aligned(list(zip(*([name, *cells] for name, cells in columns.items() if any(cells)), strict=True)))


def _shortened(caption: str) -> str:
    return caption if len(caption) <= _CAPTION_CHARACTERS else f"{caption[: _CAPTION_CHARACTERS - 1]}…"
