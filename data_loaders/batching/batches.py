"""A worker's shard of the training rows, and the batches that it gives."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import psutil
import torch
from torch import Tensor

from data_loaders.batching.matrices import ResidentMatrix, StreamedMatrix, TrainingMatrix, split_on_device
from data_loaders.batching.plan import Step
from data_loaders.datasets.items import MODALITIES, Modality
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset, Features

_RESIDENT_CPU_BYTES = 1 << 30
"""Beyond this, streaming costs a few percent of an epoch, and leaves the memory to other workers and trials."""


@dataclass(frozen=True)
class Batch:
    """One worker's rows of a training step."""

    features: dict[Modality, Tensor]
    """Scaled float32 rows. The text is one of the item's captions, or for a closed-form method the pooled one."""
    labels: Tensor
    """Multi-hot, as floats. An unlabelled row is all 0, and data without labels has no columns."""
    step: Step | None = None
    """None if these rows are the whole batch."""

    def leading(self, share: float) -> int:
        """How many of these rows lie in the first `share` of the whole batch. They come first."""
        if self.step is None:
            return math.ceil(share * len(self.labels))
        return int(self.step.places.searchsorted(math.ceil(share * sum(self.step.counts))))


class WorkerShard:
    """Some training items, read once. Steps name them by their position in the shard.

    Args:
        dataset: The dataset.
        rows: Ascending positions in the train split of items that have both modalities.
        labels: Those items' labels.
        device: Where batches are wanted.
        each_caption: Whether batches draw among an item's captions. Otherwise they hold its pooled text.
        resident_bytes: The vectors stay on the device if they fit in this, and are otherwise streamed. By default it
            is half of a GPU's free memory, or 1 GiB on a CPU.
        on_read: Is given the items' pooled features, a part at a time, as they are read.
    """

    def __init__(
        self,
        dataset: Dataset,
        rows: np.ndarray,
        labels: Labels,
        device: torch.device,
        *,
        each_caption: bool = True,
        resident_bytes: int | None = None,
        on_read: Callable[[Features], None] = lambda features: None,
    ) -> None:
        self._device, self._classes = device, len(labels.classes)
        self._codes = torch.as_tensor(labels.codes, dtype=torch.int64, device=device)
        drawn = dataset.manifest.pooled if each_caption else []
        self._counts = {
            m: dataset.vector_counts("train", m)[rows] if m in drawn else np.ones_like(rows) for m in MODALITIES
        }
        size = 4 * sum(int(self._counts[modality].sum()) * dim for modality, dim in dataset.dims.items())
        self.is_resident = size <= (_spare_bytes(device) if resident_bytes is None else resident_bytes)
        kind = ResidentMatrix if self.is_resident else StreamedMatrix
        self.matrices: dict[Modality, TrainingMatrix] = {
            modality: kind(int(self._counts[modality].sum()), dim, device) for modality, dim in dataset.dims.items()
        }
        for part in dataset.features("train", rows):
            on_read(part)
            for modality in part.keys() - drawn:
                self.matrices[modality].append(part[modality])
        for modality in drawn:
            for vectors in dataset.vectors("train", modality, rows):
                self.matrices[modality].append(vectors)

    def batches(self, steps: Sequence[Step]) -> Iterator[Batch]:
        """Yields this worker's part of each step."""
        taken = [self.matrices[modality].take(self._drawn(modality, steps)) for modality in MODALITIES]
        items = split_on_device([step.rows for step in steps], self._device)
        for step, rows, *features in zip(steps, items, *taken, strict=True):
            labels = multi_hot(self._codes.index_select(0, rows), self._classes)
            yield Batch(dict(zip(MODALITIES, features, strict=True)), labels, step)

    def _drawn(self, modality: Modality, steps: Sequence[Step]) -> list[np.ndarray]:
        """For each step, the rows of the modality's matrix that its draws pick."""
        counts = self._counts[modality]
        starts = counts.cumsum() - counts
        return [starts[step.rows] + (step.draws * counts[step.rows]).astype(np.int64) for step in steps]


def multi_hot(codes: Tensor, classes: int) -> Tensor:
    """Turns `Labels.codes`, as int64, into float rows with a 1 for each class."""
    # Padding (-1) lands in a spare first column.
    return torch.zeros(len(codes), classes + 1, device=codes.device).scatter_(1, codes + 1, 1.0)[:, 1:]


def _spare_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 2
    return min(_RESIDENT_CPU_BYTES, psutil.virtual_memory().available // 4)
