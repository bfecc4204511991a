"""CSAN for the goals `pair` and `both`. This model is ours, not the paper's; see docs/methods.md.

The paper's generators learn only the training classes, and forget all else that the features knew. These start from a
space in which pairs are already close, and learn a correction to it. L_s becomes a contrastive loss, which needs no
labels. The adversarial, correlation and coupled terms are those of `csan.py`.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods import csan
from csan_dist.methods.base import Method, Sample, per_modality
from csan_dist.methods.cca import fit_cca, second_moments
from csan_dist.methods.layers import input_dropout, shares_class
from csan_dist.methods.settings import Positive, Shape
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, Modality

_BATCH = 256
"""A contrastive loss learns from a batch's other rows, so it wants more of them than a classifier does."""
_ADAPTING_STEPS, _FEWEST_ADAPTING_EPOCHS, _MOST_ADAPTING_EPOCHS = 120, 4, 20
"""A shared space is adapted briefly. Longer training forgets, and validation on the same classes does not show it."""
_RATE = 3e-4
"""At that batch. It is low because both models start near a good solution, which large steps would lose."""
_PROJECTING = {"epochs": 14, "hidden": 256, "dropout": 0.5}
"""Without a shared space, a network soon learns its training pairs by heart. More of any of these gained nothing."""
_ADAPTING_DROPOUT = 0.15
_CCA_COMPONENTS, _CCA_RIDGE = 128, 1.0
"""The ridge is a multiple of each modality's mean variance."""
_EQUAL_COSINE = 0.9999
"""Above this, two rows are taken for one caption or image, which two batches of an encoder rounded differently."""


class CsanPairsSettings(csan.CsanSettings, frozen=True):
    temperature: Positive = 0.06
    """What the contrastive loss divides cosines by."""
    class_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of a labelled row's contrastive target that goes to its class, unless the goal is `pair`."""

    def for_data(self, shape: Shape) -> Self:
        settings = self.for_goal(shape.goal)
        if settings.ranking == "pairs":
            settings = settings._for_pairs(shape)
        return super(CsanPairsSettings, settings).for_data(shape)

    def _for_pairs(self, shape: Shape) -> Self:
        batch = self.batch_size or _BATCH
        settings = self.fill(batch_size=batch, lr=float(f"{_RATE * math.sqrt(batch / _BATCH):.3g}"))
        if not shape.shares_space:
            return settings.fill(**_PROJECTING)
        epochs = round(_ADAPTING_STEPS / math.ceil(shape.rows / batch))
        epochs = min(max(_FEWEST_ADAPTING_EPOCHS, epochs), _MOST_ADAPTING_EPOCHS)
        # Any other scaling would treat the two modalities differently, and they would no longer share their space.
        scaling = "none" if self.scaling == "none" else "centre"
        return settings.model_copy(update={"scaling": scaling}).fill(epochs=epochs, dropout=_ADAPTING_DROPOUT)


class Adapters(csan.CoupledEmbedder):
    """Corrects a space that both modalities share: y is u + uW + b for the unit row u, with W and b starting at 0."""

    def __init__(self, settings: CsanPairsSettings, shape: Shape, width: int | None = None) -> None:
        super().__init__(settings, shape)
        self.width = width or shape.dims["image"]
        self.corrections = per_modality(lambda o: _zeroed(nn.Linear(self.width, self.width)))

    def represent(self, x: Tensor, modality: Modality, dropout: float = 0.0) -> Tensor:
        unit = F.normalize(x)
        return F.normalize(unit + self.corrections[modality](input_dropout(unit, dropout)))

    def last_layer(self, hidden: Tensor, o: Modality) -> Tensor:
        return hidden + self.corrections[o](hidden)


class Projectors(Adapters):
    """For features that share no space. Ridge CCA makes one, and a two-layer network beside it adds what CCA misses."""

    def __init__(self, settings: CsanPairsSettings, shape: Shape) -> None:
        super().__init__(settings, shape, min(_CCA_COMPONENTS, *shape.dims.values()))
        hidden = settings.hidden
        assert hidden
        self.linear = per_modality(lambda o: nn.Linear(shape.dims[o], self.width))
        self.first = per_modality(lambda o: nn.Linear(shape.dims[o], hidden))
        self.second = per_modality(lambda o: _zeroed(nn.Linear(hidden, self.width)))

    def prepare(self, sample: Sample) -> None:
        fit_cca(self.linear, second_moments(sample).double(), _CCA_RIDGE)

    def represent(self, x: Tensor, modality: Modality, dropout: float = 0.0) -> Tensor:
        x = input_dropout(x, dropout)
        hidden = F.dropout(F.gelu(self.first[modality](x)), dropout)
        return super().represent(self.linear[modality](x) + self.second[modality](hidden), modality)


class CsanPairs(csan.CoupledGame):
    """CSAN's game, with InfoNCE in both directions as L_s."""

    settings: CsanPairsSettings

    def __init__(self, embedder: Adapters, settings: CsanPairsSettings, shape: Shape) -> None:
        super().__init__(embedder, settings, shape)
        self._uses_classes = shape.goal != "pair"

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        y: dict[str, Tensor] = {
            o: self.embedder.represent(batch.features[o], o, self.settings.dropout or 0.0) for o in MODALITIES
        }
        inputs = {f"{o}_features": x for o, x in batch.features.items()}
        return {**y, **inputs, "labels": batch.labels, **self.probe(torch.stack(list(y.values())), batch)}

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        # Rows with the same caption or the same image are right answers for each other, and not negatives.
        same = torch.stack([_equal_rows(rows[f"{o}_features"]) for o in MODALITIES]).amax(dim=0).fill_diagonal_(1)
        similar = torch.maximum(same, shares_class(rows["labels"])) if self._uses_classes else same
        target = torch.lerp(F.normalize(same, p=1), F.normalize(similar, p=1), self.settings.class_share)
        logits = rows["image"] @ rows["text"].T / self.settings.temperature
        contrastive = (F.cross_entropy(logits, target) + F.cross_entropy(logits.T, target)) / 2
        return {"semantic": contrastive, **self.other_terms(rows, similar)}


def _equal_rows(features: Tensor) -> Tensor:
    unit = F.normalize(features)
    return (unit @ unit.T > _EQUAL_COSINE).to(features.dtype)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    """A layer that starts by adding nothing."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _generators(settings: CsanPairsSettings, shape: Shape) -> Adapters:
    return (Adapters if shape.shares_space else Projectors)(settings, shape)


# A campaign is not offered the class model's high rates, at which an adapter forgets unseen by validation.
_SEARCH = {"lr": {"log": [1e-4, 1e-3]}, "temperature": {"log": [0.03, 0.1]}}
_PAIRS = Method(CsanPairsSettings, _generators, CsanPairs, search=_SEARCH, uses_unlabelled=True)
METHOD = dataclasses.replace(
    csan.METHOD, settings=CsanPairsSettings, variant=lambda settings: _PAIRS if settings.ranking == "pairs" else None
)
"""The method `csan`: the paper's model or this one, as the `ranking` setting says."""
