"""Finds the dataset that a run was made from."""

from data_loaders.common.errors import UserError
from data_loaders.datasets.reader import Dataset


def recorded_dataset(address: str, fingerprint: str) -> Dataset | None:
    """Opens a run's dataset, if it is still there.

    Args:
        address: Where the run found it.
        fingerprint: What it held then.

    Returns:
        The dataset, or None if it cannot be read or now holds other data.
    """
    try:
        dataset = Dataset.open(address)
    except (UserError, OSError):
        return None
    return dataset if dataset.manifest.fingerprint == fingerprint else None
