"""One worker's part of a dataset, read and scaled once, and good for any number of runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from csan_dist.evaluation.goals import Goal
from csan_dist.evaluation.protocols import has_both_modalities
from csan_dist.methods.base import Method, Sample
from csan_dist.methods.settings import ClosedFormSettings, Settings, Shape
from csan_dist.models import scaling
from csan_dist.models.chain import make_scalers
from csan_dist.models.training_keys import caption_keys, feature_keys
from csan_dist.training.choosing import ChoosesOn, choosing_rows, fixed_sample
from csan_dist.training.group import WorkerGroup
from csan_dist.training.validation import Validation
from data_loaders.batching.batches import WorkerShard, multi_hot
from data_loaders.batching.plan import Plan, Step
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import MODALITIES, OTHER, Modality
from data_loaders.datasets.reader import Dataset, Features


@dataclass(frozen=True)
class DataNeeds:
    """All of a run that decides what it reads. Runs with equal needs can share one `WorkerData`."""

    goal: Goal
    shares_space: bool
    chooses_on: ChoosesOn
    scaling: str
    """The setting of that name."""
    uses_unlabelled: bool
    """Whether batches include rows without a class."""
    needs_labels: bool
    """Whether the method or its head does, so that the sample must hold only labelled rows."""
    each_caption: bool
    """Whether batches draw among an item's captions. A closed form sees each row once, and takes the pooled text."""

    @classmethod
    def of(cls, method: Method, settings: Settings, goal: Goal, shares_space: bool, chooses_on: ChoosesOn) -> DataNeeds:
        """The needs of a method with these settings, which must have been through `Settings.for_goal`."""
        method = method.chosen_by(settings)
        return cls(
            goal=goal,
            shares_space=shares_space,
            chooses_on=chooses_on,
            scaling=settings.scaling,
            uses_unlabelled=method.uses_unlabelled,
            needs_labels=method.needs_labels or settings.head in ("posterior", "combined"),
            each_caption=not isinstance(settings, ClosedFormSettings),
        )


class TrainingRows:
    """Which items of the train split a run learns from.

    Attributes:
        labels: Of the whole split.
        trained_on: Ascending positions of the pairs that batches are made of.
        fitted_on: Those of them from which the sample is taken.
        shape: What the method may know of them.
    """

    def __init__(self, dataset: Dataset, needs: DataNeeds) -> None:
        self.labels = dataset.labels("train")
        is_free = has_both_modalities(dataset, "train")
        if needs.chooses_on == "train":
            is_free[choosing_rows(dataset, "train", needs.goal)] = False
        pairs, labelled = np.flatnonzero(is_free), np.flatnonzero(is_free & self.labels.labelled)
        self.trained_on = pairs if needs.uses_unlabelled else labelled
        self.fitted_on = labelled if needs.needs_labels else pairs
        if len(self.fitted_on) < 2:
            raise UserError(f"Training needs at least two image-text pairs, which {dataset.location} lacks.")
        manifest = dataset.manifest
        self.shape = Shape(
            dataset.dims,
            len(manifest.classes),
            manifest.multi_label,
            len(self.fitted_on),
            needs.goal,
            needs.shares_space,
        )


class WorkerData:
    """Reads this worker's rows. Every worker of the group must make its own at the same time.

    Args:
        dataset: The dataset.
        needs: What the run reads of it.
        group: The workers.
        resident_bytes: As for `WorkerShard`.
        scaler_state: The state of scalers to use, in place of fitting new ones.

    Attributes:
        plan: Which rows make up each step.
        shard: This worker's rows, scaled.
        sample: Scaled rows on which closed forms are fitted. It is the same on every worker.
        scalers: A fitted module for each modality.
        training_keys: Sorted hashes of all workers' rows.
        validation: The rows on which epochs are scored.
    """

    def __init__(
        self,
        dataset: Dataset,
        needs: DataNeeds,
        group: WorkerGroup,
        resident_bytes: int | None = None,
        scaler_state: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.dataset, self.needs, self.group = dataset, needs, group
        rows = TrainingRows(dataset, needs)
        self.shape = rows.shape
        self.plan = Plan(rows.trained_on, dataset.split("train").block_rows, group.rank, group.size)
        sampled = fixed_sample(rows.fitted_on, self.shape.sample_rows)
        collector = _Collector(self.plan.own_rows, sampled, dataset.dims, group)
        self.shard = WorkerShard(
            dataset,
            self.plan.own_rows,
            rows.labels[self.plan.own_rows],
            group.device,
            each_caption=needs.each_caption,
            resident_bytes=resident_bytes,
            on_read=collector.add,
        )
        self.training_keys = collector.keys(caption_keys(dataset, "train"))

        features = collector.sample()
        labels = multi_hot(torch.as_tensor(rows.labels.codes[sampled], device=group.device).long(), self.shape.classes)
        self.scalers = make_scalers(needs.scaling, self.shape).to(group.device)
        if scaler_state is not None:
            self.scalers.load_state_dict(scaler_state)
        elif needs.scaling != "none":
            self._fit_scalers(features, labels, sampled)
        for modality, matrix in self.shard.matrices.items():
            matrix.preprocess(self.scalers[modality])
        pooled = {modality: self.scalers[modality](matrix) for modality, matrix in features.items()}
        self.sample = Sample(
            pooled,
            labels,
            single=pooled
            | {modality: collector.first_of(self.shard, modality) for modality in dataset.manifest.pooled},
            keeps_length={m: bool(getattr(self.scalers[m], "keeps_length", False)) for m in MODALITIES},
        )
        self.validation = Validation(dataset, needs.goal, needs.chooses_on, group, self.scalers, needs.shares_space)

    def _fit_scalers(self, features: dict[Modality, Tensor], labels: Tensor, rows: np.ndarray) -> None:
        for modality in MODALITIES:
            scaler, sample = self.scalers[modality], features[modality]
            assert isinstance(scaler, scaling.Scaler)
            if cell := scaling.find_outlier(sample):
                row = int(rows[cell[0]])
                raise UserError(
                    f"{self.dataset.location}: row {row} of train (id {self.dataset.column('id', 'train')[row]!r}) "
                    f"holds {float(sample[cell]):g} in {modality} column {cell[1]}, far beyond the others there.\n"
                    "Replace such fill values, with the column's median for instance. If it is real, set scaling=none."
                )
            if self.needs.scaling == "centre":
                scaler.fit_centre(sample)
            else:
                scaler.fit(sample, labels if labels.any() else scaling.log_lengths(features[OTHER[modality]]))
        # A decision near its threshold could fall differently on another machine.
        self.scalers.load_state_dict(
            self.group.from_first(lambda: {n: t.cpu() for n, t in self.scalers.state_dict().items()})
        )


class _Collector:
    """Takes what all workers must agree on from the rows as they are read, which saves reading them twice."""

    def __init__(
        self, own_rows: np.ndarray, sampled: np.ndarray, dims: dict[Modality, int], group: WorkerGroup
    ) -> None:
        self._own_rows, self._group = own_rows, group
        self._is_sampled = np.isin(own_rows, sampled)
        self._order = self._gather(own_rows[self._is_sampled]).argsort()
        self._parts = {modality: [np.empty((0, dim), np.float32)] for modality, dim in dims.items()}
        self._keys = [np.empty(0, np.int64)]
        self._read = 0

    def add(self, features: Features) -> None:
        self._keys.append(feature_keys(features))
        is_sampled = self._is_sampled[self._read : self._read + len(self._keys[-1])]
        self._read += len(is_sampled)
        for modality, matrix in features.items():
            self._parts[modality].append(matrix[is_sampled])

    def keys(self, further: np.ndarray | None) -> Tensor:
        """Of all workers' rows, with those of `further`, which has one for each item of the split."""
        own = self._keys if further is None else [*self._keys, further[self._own_rows]]
        return self._gather(np.concatenate(own)).unique()

    def sample(self) -> dict[Modality, Tensor]:
        """The sampled rows of all workers, in the split's order, so that it does not depend on the worker count."""
        return {m: self._gather(np.concatenate(self._parts.pop(m), dtype=np.float32))[self._order] for m in MODALITIES}

    def first_of(self, shard: WorkerShard, modality: Modality) -> Tensor:
        """As `sample`, but each item's first vector, and as the shard gives it."""
        rows = np.flatnonzero(self._is_sampled)
        (batch,) = shard.batches([Step(rows, rows, [])])
        return self._group.gather(batch.features[modality])[self._order]

    def _gather(self, rows: np.ndarray) -> Tensor:
        return self._group.gather(torch.as_tensor(rows, device=self._group.device))
