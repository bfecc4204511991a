"""DCMH, deep cross-modal hashing: binary codes, ranked by Hamming distance."""

from collections.abc import Mapping
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from csan_dist.methods.base import Embedder, Method, Objective, per_modality
from csan_dist.methods.layers import Perceptron, shares_class
from csan_dist.methods.settings import PLAIN_ADAM, Fraction, GradientSettings, Shape, Weight, Width
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, Modality, Role

_REFERENCE_BITS = 16
"""Balanced logits are scaled to those of this many bits, as a long code's would saturate the likelihood."""


class DcmhSettings(GradientSettings, frozen=True):
    bits: Annotated[int, Field(ge=1, le=4096)] = 64
    hidden: Width = 256
    alpha: Weight = 0.1
    """The weight of the quantisation term."""
    beta: Weight = 0.1
    """The weight of the bit-balance term."""
    dropout: Fraction = 0.3
    likelihood: Literal["balanced", "plain"] = "balanced"
    """plain is the paper's. balanced weighs similar and dissimilar pairs equally, on products scaled to the bits."""


class Hasher(Embedder):
    is_binary = True

    def __init__(self, settings: DcmhSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.layers = per_modality(
            lambda m: Perceptron(shape.dims[m], settings.hidden, settings.bits, settings.dropout)
        )

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.layers[modality](x)

    def vectors(self, y: Tensor, modality: Modality, role: Role) -> Tensor:
        """The inner product of two codes is the bits less twice their Hamming distance."""
        return _signs(y)


class Dcmh(Objective):
    def __init__(self, embedder: Hasher, settings: DcmhSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder, self._balanced = embedder, settings.likelihood == "balanced"
        self.weights = {"likelihood": 1.0, "quantisation": settings.alpha, "balance": settings.beta}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"labels": batch.labels, **{m: self.embedder.represent(batch.features[m], m) for m in MODALITIES}}

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        image, text, similar = rows["image"], rows["text"], shares_class(rows["labels"])
        logits, weight = image @ text.T / 2, None
        if self._balanced:
            share = similar.mean()
            logits = logits * _REFERENCE_BITS / image.shape[1]
            weight = (similar / share + (1 - similar) / (1 - share).clamp_min(1e-6)) / 2
        outputs = torch.stack([image, text])
        return {
            "likelihood": F.binary_cross_entropy_with_logits(logits, similar, weight),
            "quantisation": (outputs - _signs(image + text)).square().mean(),
            "balance": outputs.mean(dim=1).square().mean(),
        }


def _signs(outputs: Tensor) -> Tensor:
    return torch.where(outputs > 0, 1.0, -1.0)


PAPER = PLAIN_ADAM | {
    "hidden": 4096,
    "alpha": 1.0,
    "beta": 1.0,
    "dropout": 0.0,
    "likelihood": "plain",
    "batch_size": 128,
    "lr": 1e-4,
}
METHOD = Method(DcmhSettings, Hasher, Dcmh, PAPER, search={"alpha": {"log": [0.01, 1]}, "beta": {"log": [0.01, 1]}})
