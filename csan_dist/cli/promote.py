from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli.output import AsJson, ModelArgument, Storage, run_and_print
from csan_dist.evaluation.goals import TITLES

if TYPE_CHECKING:
    from csan_dist.api.promote import Promotion


def command(
    model: ModelArgument,
    alias: Annotated[str, typer.Option(metavar="NAME")] = "champion",
    force: Annotated[bool, typer.Option("--force", help="Even if it is worse or cannot be compared.")] = False,
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Point a registry alias at a model that works and is no worse than the alias's holder."""
    run_and_print(lambda: csan_dist.promote(model, alias=alias, force=force, storage=storage), describe, as_json)


def describe(done: Promotion) -> str:
    before = (
        f", in place of version {done.previous_version}" if done.previous_version not in (None, done.version) else ""
    )
    score = "" if done.val_score is None else f" (validation {TITLES[done.goal]} {done.val_score:.4f})"
    return f"{done.model_uri} is version {done.version}{score}{before}."
