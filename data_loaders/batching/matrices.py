"""Where a worker keeps one modality's training vectors: on its device, or in a scratch file if they do not fit."""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from data_loaders.common.errors import UserError

Transform = Callable[[Tensor], Tensor]
"""Preprocesses float32 feature rows, each on its own."""

_TRANSFORM_BYTES = 2 << 20
"""Rows are preprocessed in parts of this size, which stay in the processor's cache."""


class TrainingMatrix(Protocol):
    """Both kinds give the same rows."""

    def append(self, rows: np.ndarray) -> None:
        """Adds the next rows, in their stored precision."""

    def preprocess(self, transform: Transform) -> None:
        """Applies the transform to all rows that are taken from now on. Call it once, after the last `append`."""

    def take(self, selections: Sequence[np.ndarray]) -> Iterator[Tensor]:
        """Yields each selection's rows, as float32 on the device."""


class ResidentMatrix:
    """A matrix of `rows` by `width` on the device."""

    def __init__(self, rows: int, width: int, device: torch.device) -> None:
        self.tensor = torch.empty(rows, width, device=device)
        self._filled = 0

    def append(self, rows: np.ndarray) -> None:
        self.tensor[self._filled : self._filled + len(rows)] = torch.from_numpy(rows.copy())
        self._filled += len(rows)

    def preprocess(self, transform: Transform) -> None:
        for part in self.tensor.split(max(1, _TRANSFORM_BYTES // (4 * self.tensor.shape[1]))):
            part.copy_(transform(part))

    def take(self, selections: Sequence[np.ndarray]) -> Iterator[Tensor]:
        return (self.tensor.index_select(0, rows) for rows in split_on_device(selections, self.tensor.device))


class StreamedMatrix:
    """A matrix of `rows` by `width` in a scratch file, from which each step's rows are read a step ahead.

    That allows a full shuffle, and spares later epochs the decoding and the object store. The file has no name, so it
    goes with the process however that ends.
    """

    def __init__(self, rows: int, width: int, device: torch.device) -> None:
        self._rows, self._width, self._device = rows, width, device
        self._dtype = np.dtype(np.float32)
        self._transform: Transform = lambda features: features
        self._scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the matrix
        weakref.finalize(self, self._scratch.close)

    def append(self, rows: np.ndarray) -> None:
        self._dtype = rows.dtype
        try:
            rows.tofile(self._scratch)
        except OSError:
            raise UserError(
                f"Streaming needs {self._rows * self._width * rows.itemsize / 1e9:.1f} GB or more in "
                f"{tempfile.gettempdir()}, which is full. Set TMPDIR to a larger disk."
            ) from None

    def preprocess(self, transform: Transform) -> None:
        self._transform = transform

    def take(self, selections: Sequence[np.ndarray]) -> Iterator[Tensor]:
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self._read, selections[0])
            for following in selections[1:]:
                features, coming = coming.result(), reader.submit(self._read, following)
                yield self._transform(features)
            yield self._transform(coming.result())

    def _read(self, rows: np.ndarray) -> Tensor:
        features = np.empty((len(rows), self._width), self._dtype)
        for target, row in zip(features, rows.tolist(), strict=True):
            self._scratch.seek(row * target.nbytes)
            self._scratch.readinto(target.data)
        return _to_device(features.astype(np.float32, copy=False), self._device)


def split_on_device(selections: Sequence[np.ndarray], device: torch.device) -> Sequence[Tensor]:
    """The arrays on the device, by one copy. A copy to a GPU at each step would make the host wait."""
    return _to_device(np.concatenate(selections), device).split(list(map(len, selections)))


def _to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
