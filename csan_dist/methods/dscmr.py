"""DSCMR, deep supervised cross-modal retrieval: CSAN's public ancestor, and the yardstick."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from csan_dist.methods.base import Embedder, Method, Objective, per_modality
from csan_dist.methods.csan import correlation_loss
from csan_dist.methods.layers import shares_class
from csan_dist.methods.settings import PLAIN_ADAM, GradientSettings, Shape, Weight, Width
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, Modality


class DscmrSettings(GradientSettings, frozen=True):
    hidden: Width = 512
    """The common space is half as wide."""
    alpha: Weight = 1.0
    """The weight of the label terms."""
    beta: Weight = 1e-3
    """The weight of the pairwise terms."""
    chi: Weight = 0.1
    """The weight of the distance between a pair's representations."""


PAPER = PLAIN_ADAM | {"hidden": 2048, "lr": 1e-4}


class DscmrNetworks(Embedder):
    def __init__(self, settings: DscmrSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.first = per_modality(lambda modality: nn.Linear(shape.dims[modality], settings.hidden))
        self.shared = nn.Linear(settings.hidden, max(1, settings.hidden // 2))

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.shared(self.first[modality](x).relu_())


class Dscmr(Objective):
    def __init__(self, embedder: DscmrNetworks, settings: DscmrSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder = embedder
        self.classifier = nn.Linear(embedder.shared.out_features, shape.classes)
        self.weights = {"semantic": settings.alpha, "correlation": settings.beta, "paired": settings.chi}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        image, text = (self.embedder.represent(batch.features[modality], modality) for modality in MODALITIES)
        errors = torch.linalg.vector_norm(self.classifier(torch.stack([image, text])) - batch.labels, dim=2)
        return {"image": image, "text": text, "labels": batch.labels, "semantic": errors.sum(dim=0)}

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            "semantic": rows["semantic"].mean(),
            "correlation": correlation_loss(rows["image"], rows["text"], shares_class(rows["labels"])),
            "paired": torch.linalg.vector_norm(rows["image"] - rows["text"], dim=1).mean(),
        }


METHOD = Method(DscmrSettings, DscmrNetworks, Dscmr, PAPER)
