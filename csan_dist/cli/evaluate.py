from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli.output import AsJson, DatasetArgument, ModelArgument, Storage, run_and_print

if TYPE_CHECKING:
    from csan_dist.evaluation.metrics import Scores


def command(
    model: ModelArgument,
    dataset: DatasetArgument,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, val or test.")] = "test",
    k: Annotated[list[int] | None, typer.Option("-k", "--k", help="Also give MAP at this k. Repeatable.")] = None,
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Score a saved model. --json adds MAP per class and the precision curves."""
    run_and_print(
        lambda: csan_dist.evaluate(model, dataset, split=split, k=k or (), storage=storage),
        lambda scores: score_table({split: scores}),
        as_json,
    )


def score_table(splits: dict[str, Scores]) -> str:
    blocks = []
    for split, scores in splits.items():
        i2t, t2i = scores.i2t, scores.t2i
        rows = [
            ("MAP", scores.map_i2t, scores.map_t2i),
            *((f"MAP@{k}", i2t.map_at[k], t2i.map_at[k]) for k in i2t.map_at),
            *((f"pair R@{k}", i2t.pair_recall_at[k], t2i.pair_recall_at[k]) for k in i2t.pair_recall_at),
        ]
        left_out = f", {scores.unlabelled:,} unlabelled left out" if scores.unlabelled else ""
        context = f"{scores.gallery_size:,} pairs{left_out}, chance {scores.chance:.3f}, data {scores.fingerprint}"
        lines = [f"{split:<10} image>text  text>image    mean   ({context})"]
        lines += [f"{name:<10} {one:10.4f}  {other:10.4f}  {(one + other) / 2:6.4f}" for name, one, other in rows]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
