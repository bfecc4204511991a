"""Replays a storage folder's runs into MLflow."""

import math
from contextlib import suppress

from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.api.run_kinds import of_its_kind
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.lease import InUse, hold
from csan_dist.tracking.mirror import Mirror, cause_of
from csan_dist.tracking.store import Store, storage_at
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address


class Synced(BaseModel, frozen=True):
    """What `sync` did."""

    tracking_uri: str
    """The MLflow store, without credentials."""
    runs: dict[str, str]
    """The name of each run that was brought up to date, and its MLflow run id."""
    busy: list[str]
    """The names of the runs that were skipped because a live process holds them, and sends them itself."""


@checked
def sync(storage: Address | None = None) -> Synced:
    """Sends to MLflow every run in the storage that it does not yet hold in full.

    Args:
        storage: The folder or URI that holds the runs. The default is $CSAN_STORAGE, and then ./runs.

    Returns:
        Which runs were sent, and which were skipped.
    """
    location = storage_at(storage)
    store = Store.of(location)
    if not location.exists():
        raise UserError(f"There are no runs at {location}.")
    if store is None:
        raise UserError(f"Set MLFLOW_TRACKING_URI to say where the runs of {location} should go.")
    folders = (RunFolder(location / name) for name in location.names() if not (location / name).is_file())
    runs, busy, failures = {}, [], []
    # In the order in which they ended, so that the newest model gets the highest version.
    for folder in sorted(filter(RunFolder.exists, folders), key=_end_time):
        name = folder.location.name
        try:
            mirror = Mirror(of_its_kind(folder), store)
            if not mirror.is_current():
                with hold(folder.location):
                    mirror.push()
                if mirror.has_arrived:
                    runs[name] = getattr(folder.mirrored(), "run_id", "")
        except InUse:
            busy.append(name)
        except Exception as error:  # One run's fault must not hold back the others.
            failures.append(f"Cannot send {name} to MLflow at {store}: {cause_of(error)}")
            if not store.answers():
                raise UserError(failures[-1]) from None
    if failures:
        raise UserError(f"{failures[0]}\nRuns sent: {len(runs)}. Not sent: {len(failures)}.")
    return Synced(tracking_uri=str(store), runs=runs, busy=busy)


def _end_time(folder: RunFolder) -> float:
    with suppress(UserError):  # A damaged run is reported when its turn comes.
        if outcome := folder.outcome():
            return outcome.time
    return math.inf
