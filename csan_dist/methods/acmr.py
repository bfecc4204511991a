"""ACMR: a shared label classifier, cross-modal triplets, and a modality classifier behind a gradient reversal."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods.adversary import Discriminator
from csan_dist.methods.base import Embedder, Method, Objective, per_modality
from csan_dist.methods.layers import Perceptron, cross_entropy, shares_class
from csan_dist.methods.settings import PLAIN_ADAM, Fraction, GradientSettings, Shape, Weight, Width
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, Modality

_DISCRIMINATOR_WIDTH = 64
"""Telling two modalities apart takes little capacity."""


class AcmrSettings(GradientSettings, frozen=True):
    hidden: Width = 256
    common: Width = 128
    alpha: Weight = 1.0
    """The weight of the label loss."""
    beta: Weight = 3.0
    """The weight of the triplet loss."""
    margin: Weight = 0.7
    adversarial: Weight = 0.01
    """How strongly the reversed gradient reaches the projectors."""
    dropout: Fraction = 0.3


class Projectors(Embedder):
    def __init__(self, settings: AcmrSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.layers = per_modality(
            lambda m: Perceptron(shape.dims[m], settings.hidden, settings.common, settings.dropout)
        )

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.layers[modality](x).tanh()


class Acmr(Objective):
    def __init__(self, embedder: Projectors, settings: AcmrSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder, self._margin = embedder, settings.margin
        self.classifier = nn.Linear(settings.common, shape.classes)
        self.discriminator = Discriminator(settings.common, _DISCRIMINATOR_WIDTH)
        # The negative weight is the gradient reversal.
        self.weights = {
            "semantic": settings.alpha,
            "triplet": settings.beta,
            "adversarial": -settings.adversarial,
            "discriminator": 1.0,
        }

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        image, text = y = torch.stack([self.embedder.represent(batch.features[m], m) for m in MODALITIES])
        per_row = self.discriminator.game(y) | {"semantic": cross_entropy(self.classifier(y), batch.labels).sum(dim=0)}
        return per_row | {"image": image, "text": text, "labels": batch.labels}

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A triplet is an anchor, its pair, and a row of the other modality that shares no class with it."""
        cosines, negative = F.normalize(rows["image"]) @ F.normalize(rows["text"]).T, 1 - shares_class(rows["labels"])
        hinges = (torch.stack([cosines, cosines.T]) - cosines.diagonal()[:, None] + self._margin).relu()
        triplet = (hinges * negative).sum() / negative.sum().clamp_min(1)
        return {"triplet": triplet} | {name: rows[name].mean() for name in ("semantic", "adversarial", "discriminator")}


PAPER = PLAIN_ADAM | {
    "hidden": 2000,
    "common": 200,
    "beta": 1.0,
    "adversarial": 1.0,
    "dropout": 0.0,
    "batch_size": 64,
    "lr": 1e-4,
}
METHOD = Method(
    AcmrSettings, Projectors, Acmr, PAPER, search={"beta": {"log": [0.1, 30]}, "margin": {"uniform": [0.1, 1]}}
)
