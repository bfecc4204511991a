"""Where a command keeps its runs."""

from csan_dist.runtime.shared_files import require_persistent
from csan_dist.tracking.store import Store, storage_at
from data_loaders.common.storage import Address, Location


def persistent_storage(storage: Address | None) -> tuple[Location, Store | None]:
    """Finds the storage, and refuses one that would vanish with a Ray job.

    Args:
        storage: The folder or URI that the user gave, if any.

    Returns:
        The folder of runs, and its MLflow store if it has one.
    """
    root = storage_at(storage)
    store = Store.of(root)
    require_persistent(root, "storage", also_cwd=True)
    if store and store.database:
        require_persistent(store.database, "MLflow database", also_cwd=True)
    return root, store
