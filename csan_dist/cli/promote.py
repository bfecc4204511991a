from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import csan_dist
from csan_dist.cli.output import AsJson, ModelArgument, Storage, run_and_print

if TYPE_CHECKING:
    from csan_dist.api.promote import Promotion


def command(
    model: ModelArgument,
    alias: Annotated[str, typer.Option(metavar="NAME")] = "champion",
    force: Annotated[bool, typer.Option("--force", help="Even if it is worse, or was scored on other data.")] = False,
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Point a registry alias at a model that works and is no worse than the alias's holder."""
    run_and_print(lambda: csan_dist.promote(model, alias=alias, force=force, storage=storage), describe, as_json)


def describe(done: Promotion) -> str:
    before = (
        f", in place of version {done.previous_version}" if done.previous_version not in (None, done.version) else ""
    )
    return f"{done.model_uri} is version {done.version} (validation MAP {done.val_map:.4f}){before}."
