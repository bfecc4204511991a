"""Counts the held-out items that also occur in train, which would make a model's scores look better than they are."""

import numpy as np

from data_loaders.datasets.items import Modality

# Different images may well agree in this few numbers, so such an image counts only together with its text.
NARROW_COLUMNS = 16
# Any large odd number keeps two hashes from cancelling where an item's image and text have one vector.
_MIXER = 1_000_003
# The validation split is most often cut from the user's training rows, so for test rows it counts with them.
_COMPARED = (("val", ["train"]), ("test", ["train", "val"]), ("test", ["database"]))


class Overlap:
    """Remembers each item by two 64-bit hashes, so that it needs 16 bytes an item however wide the vectors are.

    Args:
        splits: Each item's split.
    """

    def __init__(self, splits: np.ndarray) -> None:
        self._splits = splits
        self._images, self._texts = np.zeros((2, len(splits)), dtype=np.int64)
        self._images_suffice = True

    def add(self, batch: slice, vectors: dict[Modality, np.ndarray]) -> None:
        """Take note of some items.

        Args:
            batch: Their positions.
            vectors: Per modality, a vector for each of them, which is zero where the item lacks the modality.
        """
        for hashes, matrix in ((self._images, vectors["image"]), (self._texts, vectors["text"])):
            hashes[batch] = [hash(row.tobytes()) for row in matrix]
        # Zeros stand for a missing image, and never make two items the same.
        self._images[batch][~vectors["image"].any(axis=1)] = 0
        self._images_suffice = vectors["image"].shape[1] > NARROW_COLUMNS

    def notes(self) -> list[str]:
        """A note for each split that shares items with one that it should be held apart from."""
        notes = []
        pairs = self._images * _MIXER + self._texts
        for held_out, others in _COMPARED:
            ours, theirs = self._splits == held_out, np.isin(self._splits, others)
            same = np.isin(pairs[ours], pairs[theirs])
            if self._images_suffice:
                same |= np.isin(self._images[ours], self._images[theirs]) & (self._images[ours] != 0)
            if count := int(same.sum()):
                share = f"All {count:,}" if same.all() else f"{count:,} of the {len(same):,}"
                place = " or ".join(others).replace("database", "the database")
                notes.append(f"{share} {held_out} rows are also in {place}, so scores on them may be too high.")
        return notes
