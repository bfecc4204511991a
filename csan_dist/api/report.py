"""Writes the report of a run, a campaign, a comparison or a clustering, and logs it."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.api.run_kinds import of_its_kind
from csan_dist.reports.campaigns import campaign_sections
from csan_dist.reports.clusters import clustering_sections
from csan_dist.reports.comparisons import comparison_sections
from csan_dist.reports.page import Section, render
from csan_dist.reports.runs import run_sections
from csan_dist.runtime.shared_files import require_persistent
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.lease import hold
from csan_dist.tracking.mirror import mirroring
from csan_dist.tracking.store import Store, storage_at
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address, Location

_SECTIONS_OF_KIND: dict[str, Callable[[Any], Iterator[Section]]] = {
    "run": run_sections,
    "campaign": campaign_sections,
    "comparison": comparison_sections,
    "clustering": clustering_sections,
}
_FIRST_PUSH_SECONDS = 3600
"""Far longer than writing takes, so that MLflow gets one push, at the end."""


class Report(BaseModel, frozen=True):
    """What `report` returns."""

    report: str
    """Where the page is: `out` if that was given, and otherwise in the run's folder."""


@checked
def report(run: Address, *, out: Address | None = None, storage: Address | None = None) -> Report:
    """Writes `report.html` in a run's folder, and logs it to MLflow.

    Args:
        run: The name or folder of a finished run, campaign, comparison or clustering.
        out: The path or URI of a new file that gets a copy.
        storage: The folder or URI that holds the runs. By default `$CSAN_STORAGE`, or else `./runs`.

    Returns:
        Where the page is.
    """
    by_name, by_path = RunFolder(storage_at(storage) / str(run)), RunFolder(Location.of(run))
    folder = by_name if by_name.exists() else by_path
    if not folder.exists():
        raise UserError(f"There is no run at {by_path.location}, and none of that name in {storage_at(storage)}.")
    folder = of_its_kind(folder)
    copy = require_persistent(out) if out else None
    if copy:
        copy.refuse_unless_new_file()
    kind = folder.spec().kind
    if not folder.is_finished():
        raise UserError(f"{folder.location} has not finished. Start it again by its name first.")
    page = render(f"{kind.capitalize()} {folder.location.name}", list(_SECTIONS_OF_KIND[kind](folder)))
    if copy:
        copy.write(page)
        if folder.location.is_local and not os.access(folder.location.path, os.W_OK):
            return Report(report=str(copy))  # The run is someone else's, so the copy is all that can be written.
    with hold(folder.location), mirroring(folder, Store.of(folder.storage), first_after=_FIRST_PUSH_SECONDS):
        folder.report.write(page)
        folder.mirror_again()
    return Report(report=str(copy or folder.report))
