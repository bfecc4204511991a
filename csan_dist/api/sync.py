"""Replays a storage folder's runs into MLflow."""

from pydantic import BaseModel

from csan_dist.api.arguments import checked
from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.lease import InUse, hold
from csan_dist.tracking.mirror import Mirror, cause_of
from csan_dist.tracking.store import Store, storage_at
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address


class Synced(BaseModel, frozen=True):
    tracking_uri: str
    runs: dict[str, str]
    """The MLflow run id of each run that was brought up to date."""
    busy: list[str]
    """Runs that a live process holds, and mirrors itself."""


@checked
def sync(storage: Address | None = None) -> Synced:
    """Replay into MLflow every run in the storage that it does not yet hold in full."""
    location = storage_at(storage)
    store = Store.of(location)
    if not location.exists():
        raise UserError(f"There are no runs at {location}.")
    if store is None:
        raise UserError(f"Set MLFLOW_TRACKING_URI to say where the runs of {location} should go.")
    folders = (RunFolder(location / name) for name in location.names() if not (location / name).is_file())
    runs, busy, failures = {}, [], []
    for folder in filter(RunFolder.exists, folders):
        name, mirror = folder.location.name, Mirror(folder, store)
        try:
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
