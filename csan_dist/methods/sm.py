"""Semantic matching: a regularised logistic regression per modality, ranked by the posteriors' inner product."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from csan_dist.methods.base import Embedder, Method, Objective, per_modality
from csan_dist.methods.layers import cross_entropy
from csan_dist.methods.settings import GradientSettings, Shape, Weight
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, Modality, Role

_REFERENCE_WIDTH = 1024
"""The features' width at which the default learning rate suits plain weights."""


class SmSettings(GradientSettings, frozen=True):
    ridge: Weight = 0.3
    """1 / C of a logistic regression on rows of unit length."""
    weight_decay: Weight = 0.0


class Regressions(Embedder):
    def __init__(self, settings: SmSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.linear = per_modality(lambda modality: nn.Linear(shape.dims[modality], shape.classes))
        for parameter in self.linear.parameters():
            nn.init.normal_(parameter, std=1e-3)

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.linear[modality](x) * _gain(x.shape[1])

    def vectors(self, y: Tensor, modality: Modality, role: Role) -> Tensor:
        return y.softmax(dim=1)

    def class_scores(self, y: Tensor) -> Tensor:
        return y


class SemanticMatching(Objective):
    embedder: Regressions

    def __init__(self, embedder: Regressions, settings: SmSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder, self._dims = embedder, shape.dims
        self.weights = {"semantic": 1.0, "ridge": settings.ridge / (2 * shape.rows)}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = torch.stack([self.embedder.represent(batch.features[m], m) for m in MODALITIES])
        # Scaled rows have a squared length of dim / 4.
        squares = [
            self.embedder.linear[m].get_parameter("weight").square().sum() * _gain(d) ** 2 * d / 4
            for m, d in self._dims.items()
        ]
        ridge = (squares[0] + squares[1]).expand(len(batch.labels))
        return {"semantic": cross_entropy(logits, batch.labels).sum(dim=0), "ridge": ridge}

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: values.mean() for name, values in rows.items()}


def _gain(dim: int) -> float:
    """Narrow features need larger weights. This lets Adam reach them in as few steps as for wide ones."""
    return (_REFERENCE_WIDTH / dim) ** 0.5


METHOD = Method(SmSettings, Regressions, SemanticMatching, paper={"ridge": 1.0}, search={"ridge": {"log": [0.01, 10]}})
