"""A worker's share of the training rows, resident on its device or streamed from a scratch file."""

import math
import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import psutil
import torch
from torch import Tensor

from data_loaders.batching.plan import Step
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import MODALITIES, Modality
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset

Transform = Callable[[Tensor, Modality], Tensor]
"""Preprocesses float32 feature rows, each on its own."""

_RESIDENT_CPU_BYTES = 1 << 30
_TRANSFORM_BYTES = 2 << 20


@dataclass(frozen=True)
class Batch:
    features: dict[Modality, Tensor]
    labels: Tensor
    """Multi-hot, as floats."""
    step: Step | None = None
    """None if these rows are the whole batch."""

    def leading(self, share: float) -> int:
        """How many of these rows lie in the first `share` of the whole batch. They come first."""
        if self.step is None:
            return math.ceil(share * len(self.labels))
        return int(self.step.places.searchsorted(math.ceil(share * sum(self.step.counts))))


class WorkerShard(ABC):
    """Both kinds give the same batches. Rows are named by their position in the share."""

    def __init__(self, labels: Labels, device: torch.device) -> None:
        self._device = device
        self._classes = len(labels.classes)
        self._codes = torch.as_tensor(labels.codes, dtype=torch.int64, device=device)

    @abstractmethod
    def stored(self, rows: np.ndarray, modality: Modality) -> Tensor:
        """The rows as the dataset has them. Only before `preprocess`."""

    @abstractmethod
    def preprocess(self, transform: Transform) -> None:
        """Apply the transform to all batches from now on. Call it once."""

    @abstractmethod
    def _features(
        self, steps: Sequence[np.ndarray], on_device: Sequence[Tensor]
    ) -> Iterator[dict[Modality, Tensor]]: ...

    def batches(self, steps: Sequence[Step]) -> Iterator[Batch]:
        rows = [step.rows for step in steps]
        # One copy an epoch: a copy to the GPU at each step would make the host wait.
        on_device = _to_device(np.concatenate(rows), self._device).split(list(map(len, rows)))
        for step, chosen, features in zip(steps, on_device, self._features(rows, on_device), strict=True):
            yield Batch(features, multi_hot(self._codes.index_select(0, chosen), self._classes), step)


def load_shard(
    dataset: Dataset, rows: np.ndarray, labels: Labels, device: torch.device, resident_bytes: int | None = None
) -> WorkerShard:
    """Read the given training rows, once. They stay on the device if they fit in `resident_bytes`."""
    if resident_bytes is None:
        on_cpu = min(_RESIDENT_CPU_BYTES, psutil.virtual_memory().available // 4)
        resident_bytes = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else on_cpu
    fits = 4 * len(rows) * sum(dataset.dims.values()) <= resident_bytes
    return (ResidentShard if fits else StreamedShard)(dataset, rows, labels, device)


def multi_hot(codes: Tensor, classes: int) -> Tensor:
    # Padding (-1) lands in a spare first column.
    return torch.zeros(len(codes), classes + 1, device=codes.device).scatter_(1, codes + 1, 1.0)[:, 1:]


class ResidentShard(WorkerShard):
    def __init__(self, dataset: Dataset, rows: np.ndarray, labels: Labels, device: torch.device) -> None:
        super().__init__(labels, device)
        self._matrices = read_features(dataset, "train", rows, device)

    def stored(self, rows: np.ndarray, modality: Modality) -> Tensor:
        return self._matrices[modality].index_select(0, _to_device(rows, self._device))

    def preprocess(self, transform: Transform) -> None:
        for modality, matrix in self._matrices.items():
            for part in matrix.split(max(1, _TRANSFORM_BYTES // (4 * matrix.shape[1]))):
                part.copy_(transform(part, modality))

    def _features(self, steps: Sequence[np.ndarray], on_device: Sequence[Tensor]) -> Iterator[dict[Modality, Tensor]]:
        for rows in on_device:
            yield {modality: matrix.index_select(0, rows) for modality, matrix in self._matrices.items()}


class StreamedShard(WorkerShard):
    """Decodes the shards once into a scratch file of raw rows, then reads each step's rows a step ahead.

    That allows a full shuffle, and spares later epochs the decoding and the object store. The file has no name, so it
    goes with the process however that ends.
    """

    def __init__(self, dataset: Dataset, rows: np.ndarray, labels: Labels, device: torch.device) -> None:
        super().__init__(labels, device)
        self._transform: Transform = lambda features, _: features
        self._scratch = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the share
        weakref.finalize(self, self._scratch.close)
        for part in dataset.features("train", rows):
            self._row_type = np.dtype([(modality, m.dtype, m.shape[1:]) for modality, m in part.items()])
            records = np.empty(len(part["image"]), self._row_type)
            for modality in MODALITIES:
                records[modality] = part[modality]
            try:
                self._scratch.write(records.data)
                self._scratch.flush()
            except OSError as error:
                raise UserError(
                    f"Streaming needs {len(rows) * self._row_type.itemsize / 1e9:.1f} GB in {tempfile.gettempdir()}: "
                    f"{error.strerror}. Set TMPDIR to a larger disk."
                ) from None

    def stored(self, rows: np.ndarray, modality: Modality) -> Tensor:
        return self._read(rows)[modality]

    def preprocess(self, transform: Transform) -> None:
        self._transform = transform

    def _features(self, steps: Sequence[np.ndarray], on_device: Sequence[Tensor]) -> Iterator[dict[Modality, Tensor]]:
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self._read, steps[0])
            for following in [*steps[1:], steps[0][:0]]:
                features, coming = coming.result(), reader.submit(self._read, following)
                yield {modality: self._transform(matrix, modality) for modality, matrix in features.items()}

    def _read(self, rows: np.ndarray) -> dict[Modality, Tensor]:
        records = np.empty(len(rows), self._row_type)
        size, target = self._row_type.itemsize, records.view(np.uint8).data
        for place, row in enumerate(rows.tolist()):
            os.preadv(self._scratch.fileno(), [target[place * size : (place + 1) * size]], row * size)
        return {modality: _to_device(records[modality].astype(np.float32), self._device) for modality in MODALITIES}


def read_features(dataset: Dataset, split: str, rows: np.ndarray, device: torch.device) -> dict[Modality, Tensor]:
    """The rows of both modalities as float32 on the device."""
    matrices = {modality: torch.empty(len(rows), dim, device=device) for modality, dim in dataset.dims.items()}
    start = 0
    for part in dataset.features(split, rows):
        stop = start + len(part["image"])
        for modality, matrix in part.items():
            matrices[modality][start:stop] = torch.from_numpy(matrix.copy())
        start = stop
    return matrices


def _to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
