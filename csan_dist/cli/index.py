from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

import csan_dist
from csan_dist.cli import options
from csan_dist.cli.output import AsJson, ModelArgument, Storage, run_and_print

if TYPE_CHECKING:
    from csan_dist.searching.index import IndexCard


def command(
    model: ModelArgument,
    gallery: Annotated[
        str,
        typer.Argument(
            metavar="DATASET", help="A dataset; or features as FILE[:KEY], a folder of images, a table of texts."
        ),
    ],
    out: Annotated[str, typer.Option(metavar="INDEX", help="A new folder, or an s3:// or gs:// URI.")],
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeatable. [default: all splits]")] = None,
    modality: Annotated[
        Literal["image", "text"] | None, typer.Option(case_sensitive=False, help="Index only this.")
    ] = None,
    approximate: Annotated[bool, typer.Option("--approximate", help="Serve a large gallery with FAISS.")] = False,
    device: options.Device = "auto",
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Embed a gallery, for `csan search`."""

    def work() -> IndexCard:
        return csan_dist.build_index(
            model,
            gallery,
            out,
            splits=split or (),
            modality=modality,
            approximate=approximate,
            device=device,
            storage=storage,
        )

    run_and_print(work, describe, as_json)


def describe(card: IndexCard) -> str:
    lines = [f"Indexed {card.items:,} items ({' and '.join(card.modalities)}) as vectors of {card.width} numbers."]
    lines += [
        f"Approximate {m} search finds {recall:.1%} of the exact top 10."
        for m, recall in card.approximate_recall.items()
    ]
    return "\n".join(lines)
