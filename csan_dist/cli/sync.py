"""`csan sync`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import csan_dist
from csan_dist.cli.output import AsJson, Storage, run_and_print

if TYPE_CHECKING:
    from csan_dist.api.sync import Synced


def command(storage: Storage = None, as_json: AsJson = False) -> None:
    """Send to MLflow whatever it lacks of the runs in the storage."""
    run_and_print(lambda: csan_dist.sync(storage), describe, as_json)


def describe(synced: Synced) -> str:
    """A line for each run that was sent or skipped.

    Args:
        synced: What `sync` returned.
    """
    lines = [f"{name}: sent as run {run_id}" for name, run_id in synced.runs.items()]
    lines += [f"{name}: still running, and sends its own" for name in synced.busy]
    return "\n".join(lines) or f"{synced.tracking_uri} is up to date."
