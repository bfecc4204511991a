"""`csan index`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

import csan_dist
from csan_dist.cli import options, raw_options
from csan_dist.cli.output import AsJson, ModelArgument, Storage, run_and_print
from csan_dist.cli.search import speed_up_later_searches

if TYPE_CHECKING:
    from csan_dist.searching.card import IndexCard

_STALE_SHOWN = 10  # A drive that is not mounted makes every image stale, and a few show the pattern.


def command(
    model: ModelArgument,
    gallery: Annotated[
        str,
        typer.Argument(
            metavar="GALLERY", help="A dataset; features as FILE[:KEY]; or raw data: a folder, a table or a tar shard."
        ),
    ],
    out: Annotated[str, typer.Option(metavar="INDEX", help="A new folder, or an s3:// or gs:// URI.")],
    update: Annotated[
        bool, typer.Option("--update", help="Bring an existing INDEX in line with GALLERY, encoding only what changed.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Let --update remove items even if GALLERY cannot be read whole.")
    ] = False,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeatable. [default: all splits]")] = None,
    modality: Annotated[
        Literal["image", "text"] | None, typer.Option(case_sensitive=False, help="Index only this.")
    ] = None,
    image_column: raw_options.ImageColumn = None,
    text_column: raw_options.TextColumn = None,
    label_column: raw_options.LabelColumn = None,
    id_column: raw_options.IdColumn = None,
    quoting: raw_options.Quoting = "auto",
    images: raw_options.Images = None,
    approximate: Annotated[bool, typer.Option("--approximate", help="Serve a large gallery with FAISS.")] = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Embed a gallery, for `csan search`."""

    def work() -> IndexCard:
        return csan_dist.build_index(
            model,
            gallery,
            out,
            update=update,
            force=force,
            splits=split or (),
            modality=modality,
            image_column=image_column,
            text_column=text_column,
            label_column=label_column,
            id_column=id_column,
            quoting=quoting,
            images=images,
            approximate=approximate,
            device=device,
            precision=precision,
            storage=storage,
        )

    run_and_print(work, describe, as_json)
    speed_up_later_searches(out, device)


def describe(card: IndexCard) -> str:
    """Says what an index holds, what an update did to it, and what was left out of it.

    Args:
        card: What describes the index.
    """
    lines = [f"Indexed {card.items:,} items ({' and '.join(card.modalities)}) as vectors of {card.width} numbers."]
    if changes := card.changes:
        encoded = " and ".join(f"{count:,} {modality}s" for modality, count in changes.encoded.items())
        done = f"Added {changes.added:,}, changed {changes.changed:,} and removed {changes.removed:,} items"
        lines = [f"{done}, and encoded {encoded}." if changes.total else "The index is up to date."]
        lines.append(f"Version {card.version} holds {card.items:,} items.")
    lines += [
        f"Approximate {m} search finds {recall:.1%} of the exact top 10."
        for m, recall in card.approximate_recall.items()
    ]
    if card.left_out:
        lines.append(f"Left out {len(card.left_out):,}:")
        lines += [f"  {why}" if item in why else f"  {item}: {why}" for item, why in card.left_out.items()]
    if card.stale:
        lines.append(f"Kept {len(card.stale):,} items whose images cannot be read now; --force removes them:")
        lines += [f"  {why}" for why in list(card.stale.values())[:_STALE_SHOWN]]
    return "\n".join(lines)
