"""Semantic matching: a regularised logistic regression per modality, ranked by the posteriors' inner product."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods.base import Embedder, Method, Objective, Role, per_modality
from csan_dist.methods.settings import GradientSettings, Shape, Weight
from data_loaders.batches import Batch
from data_loaders.pairs import MODALITIES, Modality


class SmSettings(GradientSettings, frozen=True):
    ridge: Weight = 0.1


class Regressions(Embedder):
    def __init__(self, settings: SmSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.linear = per_modality(lambda modality: nn.Linear(shape.dims[modality], shape.classes))

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.linear[modality](x)

    def vectors(self, y: Tensor, modality: Modality, role: Role) -> Tensor:
        return y.softmax(dim=1)


class SemanticMatching(Objective):
    def __init__(self, embedder: Regressions, settings: SmSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder = embedder
        self.weights = {"semantic": 1.0}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        target = F.normalize(batch.labels, p=1)
        logits = torch.stack([self.embedder.represent(batch.features[m], m) for m in MODALITIES])
        return {"semantic": -(logits.log_softmax(dim=2) * target).sum(dim=(0, 2))}

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: values.mean() for name, values in rows.items()}


METHOD = Method(SmSettings, Regressions, SemanticMatching)
