"""A small real dataset that needs no download: two views of scikit-learn's digits. It is not image-text data."""

import numpy as np

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.manifest import MANIFEST
from data_loaders.datasets.splits import complete_splits
from data_loaders.datasets.writer import write_dataset


def digits_dataset(location: Location) -> Location:
    """Write the demo dataset, unless it exists. Each digit's top half is the image, and its bottom half the text.

    Args:
        location: The dataset's folder.

    Returns:
        The same folder.
    """
    if not (location / MANIFEST).is_file():
        from sklearn.datasets import load_digits

        pixels, digits = load_digits(return_X_y=True)
        labels = Labels.from_names([[str(digit)] for digit in digits])
        splits, notes = complete_splits(None, labels, seed=0)
        ids = [str(row) for row in range(len(digits))]
        top, bottom = np.hsplit(pixels, 2)
        try:
            write_dataset(Items(top, bottom, labels, ids, splits, notes=notes), location)
        except (OSError, UserError):
            # Another run may have written the same dataset in the meantime, which is no failure.
            if not (location / MANIFEST).is_file():
                raise
    return location
