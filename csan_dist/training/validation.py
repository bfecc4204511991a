"""Scores an epoch on the device. The workers share the embedding and the queries, and no figure depends on how."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.evaluation.evaluator import Evaluator, Vectors
from csan_dist.evaluation.goals import MEASURES, Goal, goal_score
from csan_dist.evaluation.protocols import Protocols, Rows, read_rows
from csan_dist.heads.base import Parts
from csan_dist.methods.base import Sample
from csan_dist.models.chain import Chain
from csan_dist.training.choosing import ChoosesOn, choosing_rows
from csan_dist.training.errors import Diverged
from csan_dist.training.group import WorkerGroup
from data_loaders.batching.batches import multi_hot
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import MODALITIES, Modality, Role
from data_loaders.datasets.reader import Dataset

Figures = dict[str, float]
"""The goal's measures by name, with MAP also as `map_i2t` and `map_t2i`."""

_CHOOSING_ITEMS = 500
"""A head's choices are tried with the queries of about this many items, as each try is a whole evaluation."""
_TOLERATED_SHORTFALL = 0.005
"""Where the plain features are near a measure's ceiling, a few queries' luck must not throw a model away."""


class Validation:
    """Holds this worker's part of the validation rows.

    Args:
        dataset: The dataset.
        goal: Which measures to take.
        chooses_on: Which rows to use. With "nothing", the val split is scored but has no say.
        group: The workers.
        scalers: A fitted module for each modality.
        shares_space: Whether the plain features can be scored as a baseline.

    Attributes:
        untrained: The plain features' figures, or None.
    """

    def __init__(
        self,
        dataset: Dataset,
        goal: Goal,
        chooses_on: ChoosesOn,
        group: WorkerGroup,
        scalers: nn.ModuleDict,
        shares_space: bool,
    ) -> None:
        self._goal, self._group, self._has_a_say = goal, group, chooses_on != "nothing"
        split = "train" if chooses_on == "train" else "val"
        items = choosing_rows(dataset, split, goal)
        protocols = Protocols(dataset, split, items)
        self._by_class = protocols.by_class() if "map" in MEASURES[goal] else {}
        self._by_item = protocols.by_item() if "mean_recall" in MEASURES[goal] else {}
        if not len(items):
            raise UserError(f"The val split of {dataset.location} has no pair that the goal {goal!r} can be scored on.")
        self._stride = math.ceil(len(items) / _CHOOSING_ITEMS)

        labels = dataset.labels(split)
        labelled = items[labels.labelled[items]] if labels.labelled[items].any() else items
        self._calibration_rows = {m: Rows(split, m, tuple(labelled.tolist())) for m in MODALITIES}
        self._labels = multi_hot(
            torch.as_tensor(labels.codes[labelled], device=group.device).long(), len(labels.classes)
        )

        scored = [*self._by_class.values(), *self._by_item.values()]
        needed = [
            *self._calibration_rows.values(),
            *(side.rows for one in scored for side in (one.queries, one.gallery)),
        ]
        features = {rows: self._read_own_part(dataset, rows) for rows in dict.fromkeys(needed)}
        self.untrained: Figures | None = None
        if shares_space:
            plain = {rows: group.gather(F.normalize(matrix)) for rows, matrix in features.items()}
            self.untrained = self._figures(lambda rows, role: plain[rows])
        self._features = {rows: scalers[rows.modality](matrix) for rows, matrix in features.items()}

    @torch.no_grad()
    def __call__(self, chain: Chain, sample: Sample) -> Figures:
        """Refits and calibrates the chain's head, sets its choices, and returns its figures."""
        chain.eval()
        chain.head.refit(chain.embedder, sample)
        parts = {rows: self._gathered_parts(chain, x, rows.modality) for rows, x in self._features.items()}
        if not self._has_a_say:
            in_sample = {m: chain.parts(sample.features[m], m) for m in MODALITIES}
            chain.head.calibrate(chain.embedder, in_sample, sample.labels)
            return self._figures(_vectors(chain, parts))
        chain.head.calibrate(
            chain.embedder, {m: parts[rows] for m, rows in self._calibration_rows.items()}, self._labels
        )
        figures = None
        for buffer, values in chain.choices():
            buffer.fill_(values[0])  # Each search starts afresh, so that a resumed run chooses as an undisturbed one.
        for buffer, values in chain.choices():
            tried = {}
            for value in values:
                buffer.fill_(value)
                tried[value] = self._figures(_vectors(chain, parts), self._stride)
            best = max(tried, key=lambda value: self.merit(tried[value]))
            buffer.fill_(best)
            figures = tried[best]
        return figures if figures and self._stride == 1 else self._figures(_vectors(chain, parts))

    def merit(self, figures: Figures) -> tuple[float, float]:
        """What models are ordered by. No gain in one measure makes up for falling below the baseline in another."""
        return -self._shortfall(figures), goal_score(self._goal, figures)

    def beats_untrained(self, figures: Figures) -> bool:
        """Whether the goal's score is above the baseline's, and no measure is clearly below it."""
        is_ahead = not self.untrained or goal_score(self._goal, figures) > goal_score(self._goal, self.untrained)
        return is_ahead and self._shortfall(figures) <= _TOLERATED_SHORTFALL

    def _shortfall(self, figures: Figures) -> float:
        """How far the weakest of the goal's measures lies below the baseline's; 0 if none does."""
        plain = self.untrained
        return max(0.0, *(plain[name] - figures[name] for name in MEASURES[self._goal])) if plain else 0.0

    def _figures(self, vectors: Vectors, stride: int = 1) -> Figures:
        """Over every `stride`-th query."""
        rank, size = self._group.rank, self._group.size
        queries = slice(None) if size * stride == 1 else slice(rank * stride, None, size * stride)
        evaluator = Evaluator(vectors, queries, self._group.sum)
        figures: Figures = {}
        if self._by_class:
            maps = evaluator.mean_average_precision(self._by_class)
            figures |= {"map": fmean(maps.values())} | {f"map_{name}": value for name, value in maps.items()}
        if self._by_item:
            figures["mean_recall"] = evaluator.mean_recall(self._by_item)
        return figures

    def _read_own_part(self, dataset: Dataset, rows: Rows) -> Tensor:
        own = np.array_split(np.array(rows.items), self._group.size)[self._group.rank]
        parts = read_rows(dataset, dataclasses.replace(rows, items=tuple(own.tolist())))
        matrix = np.concatenate([np.empty((0, dataset.dims[rows.modality])), *parts], dtype=np.float32)
        return torch.as_tensor(matrix, device=self._group.device)

    def _gathered_parts(self, chain: Chain, x: Tensor, modality: Modality) -> Parts:
        parts = {name: self._group.gather(part) for name, part in chain.parts(x, modality).items()}
        if not all(part.isfinite().all() for part in parts.values()):
            raise Diverged("The model's outputs on the validation rows are not finite. Lower lr, or use scaling=auto.")
        return parts


def _vectors(chain: Chain, parts: Mapping[Rows, Parts]) -> Vectors:
    @functools.cache
    def vectors(rows: Rows, role: Role) -> Tensor:
        return chain.vectors(parts[rows], rows.modality, role)

    return lambda rows, role: vectors(rows, role if chain.head.has_roles else "query")
