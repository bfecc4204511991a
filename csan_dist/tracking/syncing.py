"""Replays a storage folder's runs into MLflow."""

from pydantic import BaseModel

from csan_dist.tracking.folder import RunFolder
from csan_dist.tracking.lease import InUse, hold
from csan_dist.tracking.mirror import Mirror
from csan_dist.tracking.registry import refusing
from csan_dist.tracking.store import Store, prepare_mlflow, storage_at
from data_loaders.errors import UserError
from data_loaders.storage import Address


class Synced(BaseModel, frozen=True):
    tracking_uri: str
    runs: dict[str, str]
    """The MLflow run id of each run that was brought up to date."""
    busy: list[str]
    """Runs that a live process holds, and mirrors itself."""


def sync(storage: Address | None = None) -> Synced:
    """Replay into MLflow every run in the storage that it does not yet hold in full."""
    location = storage_at(storage)
    store = Store.of(location)
    if not location.exists():
        raise UserError(f"There are no runs at {location}.")
    if store is None:
        raise UserError(f"Set MLFLOW_TRACKING_URI to say where the runs of {location} should go.")
    runs, busy = {}, []
    for name in location.names():
        folder = RunFolder(location / name)
        mirror = Mirror(folder, store)
        if (location / name).is_file() or not folder.exists() or mirror.is_current():
            continue
        prepare_mlflow()
        try:
            with hold(folder.location), refusing(f"Cannot send {name} to MLflow at {store}"):
                mirror.push()
        except InUse:
            busy.append(name)
        else:
            runs[name] = getattr(folder.mirrored(), "run_id", "")
    return Synced(tracking_uri=str(store), runs=runs, busy=busy)
