"""CMSAL: block self-attention generators in an adversarial game, with Euclidean ranking. Equations reconstructed."""

import math
from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods.adversary import Discriminator
from csan_dist.methods.base import Embedder, Method, Objective, per_modality
from csan_dist.methods.layers import cross_entropy, input_dropout
from csan_dist.methods.settings import PLAIN_ADAM, Fraction, GradientSettings, Shape, Switch, Weight, Width
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, Modality, Role

_KEY_REDUCTION = 8
"""Queries and keys are this many times narrower than a block, as is usual for self-attention in GANs."""
_UNIT_LOGIT_GAIN = 8.0
"""Unit vectors give small logits, which the classifier's weights would take long to make up for."""


class CmsalSettings(GradientSettings, frozen=True):
    blocks: Annotated[int, Field(ge=1, le=256)] = 16
    hidden: Width = 128
    """The width of the common space."""
    alpha: Weight = 1.0
    """The weight of the label loss."""
    beta: Weight = 1.0
    """The weight of the similarity loss."""
    adversarial: Weight = 0.01
    dropout: Fraction = 0.3
    residual: Switch = "on"
    """Whether each block is added to its attention output, and the common space has unit length."""


class BlockAttention(nn.Module):
    """Cuts a row into blocks b, and gives block i the sum over j of softmax_j(f(b_i) . g(b_j)) h(b_j)."""

    def __init__(self, dim: int, settings: CmsalSettings) -> None:
        super().__init__()
        self._size = size = math.ceil(dim / settings.blocks)
        self._blocks, self._settings = math.ceil(dim / size), settings
        self.f, self.g = (nn.Linear(size, math.ceil(size / _KEY_REDUCTION), bias=False) for _ in range(2))
        self.h = nn.Linear(size, size, bias=False)
        self.projection = nn.Linear(self._blocks * size, settings.hidden)

    def forward(self, x: Tensor) -> Tensor:
        x = input_dropout(x, self._settings.dropout * self.training)
        blocks = F.pad(x, (0, self._blocks * self._size - x.shape[1])).unflatten(1, (self._blocks, self._size))
        attended = (self.f(blocks) @ self.g(blocks).mT).softmax(dim=2) @ self.h(blocks)
        if self._settings.residual == "off":
            return self.projection(attended.flatten(1))
        return F.normalize(self.projection((attended + blocks).flatten(1)))


class AttentionGenerators(Embedder):
    has_roles = True

    def __init__(self, settings: CmsalSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.attention = per_modality(lambda modality: BlockAttention(shape.dims[modality], settings))

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.attention[modality](x)

    def vectors(self, y: Tensor, modality: Modality, role: Role) -> Tensor:
        """q . g - |g|^2 / 2 orders a gallery as the distance from q does."""
        extra = torch.ones_like(y[:, :1]) if role == "query" else -y.square().sum(dim=1, keepdim=True) / 2
        return torch.cat([y, extra], dim=1)


class Cmsal(Objective):
    def __init__(self, embedder: AttentionGenerators, settings: CmsalSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder = embedder
        self.classifier = nn.Linear(settings.hidden, shape.classes)
        self.discriminator = Discriminator(settings.hidden, settings.hidden)
        self._logit_gain = _UNIT_LOGIT_GAIN if settings.residual == "on" else 1.0
        self.weights = {
            "semantic": settings.alpha,
            "similarity": settings.beta,
            "adversarial": -settings.adversarial,
            "discriminator": 1.0,
        }

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        s = torch.stack([self.embedder.represent(batch.features[m], m) for m in MODALITIES])
        semantic = cross_entropy(self.classifier(self._logit_gain * s), batch.labels).sum(dim=0)
        return {"image": s[0], "text": s[1], "labels": batch.labels, "semantic": semantic, **self.discriminator.game(s)}

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        apart = torch.cdist(rows["image"], rows["text"]) - torch.cdist(rows["labels"], rows["labels"])
        return {name: rows[name].mean() for name in self.weights if name in rows} | {
            "similarity": apart.square().mean()
        }


PAPER = PLAIN_ADAM | {"alpha": 1.0, "beta": 0.1, "adversarial": 1.0, "dropout": 0.0, "residual": "off", "lr": 2e-4}
METHOD = Method(CmsalSettings, AttentionGenerators, Cmsal, PAPER, search={"beta": {"log": [0.01, 10]}})
