"""Views that join and reorder matrices without reading them."""

from collections.abc import Sequence

import numpy as np

from data_loaders.pairs import Matrix


class Stacked:
    """Matrices of one width, one below the other."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()
        self.shape = (self._starts[-1], parts[0].shape[1])
        self.dtype = np.result_type(*(part.dtype for part in parts))

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        pieces = [
            part[max(start, first) - first : min(stop, last) - first]
            for part, first, last in zip(self._parts, self._starts, self._starts[1:], strict=False)
            if max(start, first) < min(stop, last)
        ]
        return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces)).astype(self.dtype, copy=False)
