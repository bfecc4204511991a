"""A small real dataset that needs no download: two views of scikit-learn's digits. It is not image-text data."""

from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.manifest import MANIFEST
from data_loaders.datasets.splits import complete_splits
from data_loaders.datasets.writer import write_dataset


def digits_dataset(location: Location) -> Location:
    """The top half of each 8x8 digit stands in for the image, and the bottom half for the text."""
    if not (location / MANIFEST).is_file():
        from sklearn.datasets import load_digits

        pixels, digits = load_digits(return_X_y=True)
        labels = Labels.from_names([[str(digit)] for digit in digits])
        splits, notes = complete_splits(None, labels, seed=0)
        ids = [str(row) for row in range(len(digits))]
        try:
            write_dataset(Items(pixels[:, :32], pixels[:, 32:], labels, ids, splits, notes=notes), location)
        except (OSError, UserError):
            if not (location / MANIFEST).is_file():  # Else a run started beside this one wrote it first.
                raise
    return location
