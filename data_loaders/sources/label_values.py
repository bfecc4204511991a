"""Labels from the many ways in which files spell them."""

from collections.abc import Iterable

from data_loaders.labels import Labels
from data_loaders.sources.names import class_names


def labels_from_cells(cells: Iterable[object]) -> Labels:
    """From a value per row. -1 means unlabelled, as in scikit-learn, except among the two classes -1 and 1."""
    rows = [class_names(cell) for cell in cells]
    if {name for row in rows for name in row} != {"-1", "1"}:
        rows = [[name for name in row if name != "-1"] for row in rows]
    return Labels.from_names(rows)
