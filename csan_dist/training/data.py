"""One worker's part of a dataset, read and scaled once, and good for any number of runs."""

import numpy as np
import torch
from torch import Tensor

from csan_dist.methods.base import Sample
from csan_dist.methods.scaling import Scaler
from csan_dist.methods.settings import Shape
from csan_dist.training.group import WorkerGroup
from data_loaders.batching.batches import load_shard, multi_hot, read_features
from data_loaders.batching.plan import Plan
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import MODALITIES, Modality
from data_loaders.datasets.labels import Labels
from data_loaders.datasets.reader import Dataset

VALIDATION_ROWS = 5000
"""Epochs are compared on at most this many rows, as MAP's cost grows with their square. The final figure uses all."""


def shape_of(dataset: Dataset, labels: Labels) -> Shape:
    rows = int(labels.labelled.sum())
    if rows < 2 or np.count_nonzero(labels.counts()) < 2:
        raise UserError(f"Training needs labelled rows of at least two classes, which {dataset.location} lacks.")
    return Shape(dataset.dims, len(labels.classes), dataset.manifest.multi_label, rows)


class WorkerData:
    def __init__(
        self,
        dataset: Dataset,
        group: WorkerGroup,
        *,
        scaled: bool,
        with_unlabelled: bool = False,
        resident_bytes: int | None = None,
    ) -> None:
        self.dataset, self.group = dataset, group
        labels = dataset.labels("train")
        self.shape = shape_of(dataset, labels)
        rows = np.flatnonzero(labels.labelled)
        trained_on = np.arange(len(labels)) if with_unlabelled else rows
        self.plan = Plan(trained_on, dataset.split("train").block_rows, group.rank, group.size)
        self.share = load_shard(dataset, self.plan.share, labels[self.plan.share], group.device, resident_bytes)
        sample, sample_labels = self._gather_sample(_sample(rows, self.shape.sample_rows), labels)
        self.scalers = {modality: Scaler(dim).to(group.device) for modality, dim in dataset.dims.items() if scaled}
        for modality, scaler in self.scalers.items():
            scaler.fit(sample[modality])
            sample[modality] = scaler(sample[modality])
        self.sample = Sample(sample, sample_labels)
        if scaled:
            self.share.preprocess(self._scale)

        labels = dataset.labels("val")
        rows = _sample(np.flatnonzero(labels.labelled), VALIDATION_ROWS)
        if not len(rows):
            raise UserError(f"The val split of {dataset.location} has no labelled row to choose an epoch by.")
        parts = np.array_split(rows, group.size)
        self.val_codes = labels.codes[rows]
        self.val_labels = self._multi_hot(labels[rows])
        self.val_counts = [len(part) for part in parts]
        features = read_features(dataset, "val", parts[group.rank], group.device)
        self.val_features = {m: self._scale(matrix, m) if scaled else matrix for m, matrix in features.items()}

    def _scale(self, features: Tensor, modality: Modality) -> Tensor:
        return self.scalers[modality](features)

    def _multi_hot(self, labels: Labels) -> Tensor:
        return multi_hot(torch.as_tensor(labels.codes, device=self.group.device).long(), self.shape.classes)

    def _gather_sample(self, rows: np.ndarray, labels: Labels) -> tuple[dict[Modality, Tensor], Tensor]:
        """Each worker brings its rows of one sample, so what is fitted on it does not depend on the worker count."""
        mine, group = np.flatnonzero(np.isin(self.plan.share, rows)), self.group
        features = {modality: group.gather(self.share.stored(mine, modality)) for modality in MODALITIES}
        if group.size > 1:
            order = group.gather(torch.as_tensor(self.plan.share[mine], device=group.device)).argsort()
            features = {modality: matrix[order] for modality, matrix in features.items()}
        return features, self._multi_hot(labels[rows])


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
