"""CSAN, the cross-coupled semantic adversarial network. Equation numbers are the paper's; see docs/methods.md."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.evaluation.goals import Goal
from csan_dist.methods.adversary import Discriminator
from csan_dist.methods.base import Embedder, Method, Objective, per_modality
from csan_dist.methods.layers import cross_entropy, input_dropout, shares_class
from csan_dist.methods.settings import PLAIN_ADAM, Fraction, GradientSettings, Shape, Switch, Weight, Width
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, OTHER, Modality

_RADIUS = 8.0
"""The fixed length of y in the default recipe. It lets a fresh classifier give confident logits within a few steps."""
_REGRESSOR_GAIN = 0.25
"""Brings a fresh layer's output on such a y down to the size of a label."""
_NARROW, _WIDE, _MANY_CLASSES = 256, 512, 64
"""The default width is _WIDE above _MANY_CLASSES classes."""


class CsanSettings(GradientSettings, frozen=True):
    hidden: Width | None = None
    """The width of the generators' layers."""
    alpha: Weight = 1.5
    """The weight of the semantic term L_s."""
    beta: Weight = 1e-4
    """The weight of the correlation term L_C."""
    chi: Weight = 10.0
    """The weight of the paired distance l_r within L_C."""
    adversarial: Weight = 0.01
    """The weight of L_G."""
    discriminator: Weight = 1.0
    """The weight of L_D, which trains D alone."""
    cross_r: Weight = 0.01
    """The weight of the coupled reconstruction term."""
    cross_s: Weight = 0.01
    """The weight of the coupled semantic term."""
    probed: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of each batch on which the adversarial and coupled terms are estimated."""
    dropout: Fraction | None = None
    ranking: Literal["posterior", "cosine", "pairs"] | None = None
    """Which model is trained. cosine is the paper's. posterior fixes y's length, adds cross-entropy to L_s and a
    softmax to D, and takes the posterior head. pairs is the model of `csan_pairs.py`."""
    keep_untrained: Switch = "on"

    def default_goal(self, *, has_labels: bool, shares_space: bool) -> Goal:
        if has_labels and shares_space and self.ranking in (None, "pairs"):
            return "both"
        return super().default_goal(has_labels=has_labels, shares_space=shares_space)

    def for_goal(self, goal: Goal) -> Self:
        ranking = self.ranking or ("posterior" if goal == "class" else "pairs")
        heads = {"cosine": "none", "posterior": "posterior", "pairs": "hubness" if goal == "pair" else "combined"}
        return self.fill(ranking=ranking, head=heads[ranking])

    def for_data(self, shape: Shape) -> Self:
        return super().for_data(shape).fill(hidden=_WIDE if shape.classes > _MANY_CLASSES else _NARROW, dropout=0.3)


PAPER = PLAIN_ADAM | {
    "hidden": 2048,
    "alpha": 1.5,
    "beta": 1e-4,
    "chi": 10.0,
    "adversarial": 1.0,
    "cross_r": 1.0,
    "cross_s": 1.0,
    "probed": 1.0,
    "dropout": 0.0,
    "ranking": "cosine",
    "kernel": "off",
    "keep_untrained": "off",
    "lr": 2e-4,
}


class CoupledEmbedder(Embedder):
    """Generators whose last layers have one width, so that each modality can borrow the other's."""

    width: int

    @abstractmethod
    def represent(self, x: Tensor, modality: Modality, dropout: float = 0.0) -> Tensor:
        """G_o, with this share of its hidden units dropped."""

    @abstractmethod
    def last_layer(self, hidden: Tensor, o: Modality) -> Tensor:
        """The layer that the other modality's couple-generator borrows."""


class Generators(CoupledEmbedder):
    """G_o, which is two layers for each modality o, and the classifier R that they share."""

    def __init__(self, settings: CsanSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        assert settings.hidden
        self.width = width = settings.hidden
        self.first = per_modality(lambda o: nn.Linear(shape.dims[o], width))
        self.second = per_modality(lambda o: nn.Linear(width, width))
        self.classifier = nn.Linear(width, shape.classes)
        self.regressor = nn.Linear(width, shape.classes) if settings.ranking == "posterior" else None

    def represent(self, x: Tensor, modality: Modality, dropout: float = 0.0) -> Tensor:
        hidden = self.first[modality](input_dropout(x, dropout)).relu_()
        y = self.last_layer(F.dropout(hidden, dropout), modality)
        return y if self.regressor is None else _RADIUS * F.normalize(y, eps=1e-6)

    def last_layer(self, hidden: Tensor, o: Modality) -> Tensor:
        return self.second[o](hidden).relu_()

    def class_scores(self, y: Tensor) -> Tensor:
        return self.classifier(y)

    def label_loss(self, y: Tensor, labels: Tensor) -> Tensor:
        """L_s for each row."""
        if self.regressor is None:
            return _distance(self.classifier(y), labels)  # Eq. 3
        # Eq. 3, squared and on a layer of its own, beside the cross-entropy that posteriors need.
        squared = (_REGRESSOR_GAIN * self.regressor(y) - labels).square().sum(dim=-1)
        return squared + cross_entropy(self.classifier(y), labels)


class CoupledGame(Objective):
    """The couple-generators, the discriminator, and every term but L_s, which a subclass adds."""

    embedder: CoupledEmbedder
    modality_codes: Tensor

    def __init__(self, embedder: CoupledEmbedder, settings: CsanSettings, shape: Shape) -> None:
        super().__init__()
        assert settings.hidden
        self.embedder, self.settings = embedder, settings
        self.decoders = per_modality(lambda o: nn.Linear(embedder.width, shape.dims[o]))
        self.coupled_classifier = (
            per_modality(lambda o: nn.Linear(shape.dims[o], shape.classes)) if shape.classes else None
        )
        self.discriminator = Discriminator(embedder.width, settings.hidden)
        self.register_buffer("modality_codes", torch.eye(2)[:, None, :], persistent=False)  # Eq. 1
        self.weights = {  # Eq. 7, 9, 12 and 13
            "adversarial": settings.adversarial,
            "semantic": settings.alpha,
            "correlation": settings.beta,
            "paired": settings.beta * settings.chi,
            "cross_r": settings.cross_r,
            "cross_s": settings.cross_s,
            "discriminator": settings.discriminator,
        }

    def couple(self, y: Tensor, o: Modality) -> Tensor:
        """The couple-generator C_o: back to the features of o, through the other generator's last layer."""
        return self.decoders[o](self.embedder.last_layer(y, OTHER[o]))

    def probe(self, y: Tensor, batch: Batch) -> dict[str, Tensor]:
        """The adversarial and coupled terms of each row. Rows beyond the `probed` share of the batch get 0."""
        count = batch.leading(self.settings.probed)
        y, labels = y[:, :count], batch.labels[:count]
        fooling, judging = self.discriminator(y)
        if self.settings.ranking != "cosine":
            fooling, judging = fooling.softmax(dim=2), judging.softmax(dim=2)
        cross_r, cross_s = [], []
        for o, y_o in zip(MODALITIES, y.unbind(), strict=True):
            coupled, x = self.couple(y_o, o), batch.features[o][:count]
            predicted = self.coupled_classifier[o](coupled) if self.coupled_classifier else labels
            cross_s.append(_distance(predicted, labels) * labels.any(dim=1))  # Only labelled rows have this term.
            again = self.embedder.represent(coupled, o)
            cross_r.append((coupled - x).abs().mean(dim=1) + (again - y_o).abs().mean(dim=1))
        by_modality = {
            "adversarial": (fooling - (1 - self.modality_codes)).square().sum(dim=2),  # Eq. 2
            "cross_s": torch.stack(cross_s),  # Eq. 10
            "cross_r": torch.stack(cross_r),  # Eq. 11
            "discriminator": (judging - self.modality_codes).square().sum(dim=2),  # Eq. 14
        }
        return {name: F.pad(values.mean(dim=0), (0, len(batch.labels) - count)) for name, values in by_modality.items()}

    def other_terms(self, rows: Mapping[str, Tensor], similar: Tensor) -> dict[str, Tensor]:
        """All terms but L_s. `similar` holds 1 for each two rows that belong together, and else 0."""
        image, text = rows["image"], rows["text"]
        probed = math.ceil(self.settings.probed * len(image))
        return {name: rows[name].sum() / probed for name in ("adversarial", "cross_s", "cross_r", "discriminator")} | {
            "correlation": correlation_loss(image, text, similar),
            "paired": torch.linalg.vector_norm(image - text) / len(image),  # Eq. 8
        }


class Csan(CoupledGame):
    """CSAN's objective on labelled rows."""

    embedder: Generators

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        dropout, labels = self.settings.dropout or 0.0, batch.labels
        image, text = (self.embedder.represent(batch.features[o], o, dropout) for o in MODALITIES)
        y = torch.stack([image, text])
        semantic = self.embedder.label_loss(F.dropout(y, dropout), labels).mean(dim=0)
        return {"image": image, "text": text, "labels": labels, "semantic": semantic, **self.probe(y, batch)}

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"semantic": rows["semantic"].mean(), **self.other_terms(rows, shares_class(rows["labels"]))}


def correlation_loss(image: Tensor, text: Tensor, similar: Tensor) -> Tensor:
    """Eq. 6, summed over the image-text, image-image and text-text pairs of Eq. 7."""
    image, text = F.normalize(image), F.normalize(text)
    half_cosines = torch.stack([image @ text.T, image @ image.T, text @ text.T]) / 2
    return len(half_cosines) * F.binary_cross_entropy_with_logits(half_cosines, similar.expand_as(half_cosines))


def _distance(prediction: Tensor, labels: Tensor) -> Tensor:
    return torch.linalg.vector_norm(prediction - labels, dim=-1)


METHOD = Method(CsanSettings, Generators, Csan, PAPER)
