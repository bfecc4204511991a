"""CSAN, the cross-coupled semantic adversarial network. Equation numbers are the paper's; see docs/methods.md."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods.adversary import Discriminator
from csan_dist.methods.base import Embedder, Method, Objective, per_modality
from csan_dist.methods.pieces import Linear, cross_entropy, drop, drop_features, shares_class
from csan_dist.methods.posteriors import PosteriorRanking
from csan_dist.methods.settings import PLAIN_ADAM, Fraction, GradientSettings, Shape, Weight, Width
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, OTHER, Modality

_RADIUS = 8.0


class CsanSettings(GradientSettings, frozen=True):
    hidden: Width | None = None
    alpha: Weight = 1.5
    """Of the semantic term L_s."""
    beta: Weight = 1e-4
    """Of the correlation term L_C."""
    chi: Weight = 10.0
    """Of the paired distance l_r within L_C."""
    adversarial: Weight = 0.01
    """Of L_G."""
    discriminator: Weight = 1.0
    """Of L_D, which trains D alone."""
    cross_r: Weight = 0.01
    cross_s: Weight = 0.01
    probed: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of each batch on which the adversarial and coupled terms are estimated."""
    dropout: Fraction = 0.3
    ranking: Literal["posterior", "cosine"] = "posterior"
    """cosine is the paper's model. posterior fixes y's length, adds cross-entropy to L_s and a softmax to D."""
    kernel: Literal["on", "off"] = "on"
    """Whether the posterior ranking also uses the closed-form paths."""

    def for_data(self, shape: Shape) -> Self:
        return super().for_data(shape).fill(hidden=256 if shape.classes <= 64 else 512)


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
    "lr": 2e-4,
}


class Generators(Embedder):
    """G_o, two layers for each modality, and the classifier R that they share. Ranks by the cosine of y."""

    def __init__(self, settings: CsanSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        assert settings.hidden
        self.width = width = settings.hidden
        self.first = per_modality(lambda o: Linear(shape.dims[o], width))
        self.second = per_modality(lambda o: Linear(width, width))
        self.classifier = nn.Linear(width, shape.classes)

    def generate(self, x: Tensor, o: Modality, dropout: float = 0.0) -> Tensor:
        hidden = self.first[o](drop_features(x, dropout)).relu_()
        return self.second[o](drop(hidden, dropout)).relu_()

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.generate(x, modality)

    def label_loss(self, y: Tensor, labels: Tensor) -> Tensor:
        return _distance(self.classifier(y), labels)  # Eq. 3


class PosteriorGenerators(PosteriorRanking, Generators):
    """The same generators, ranking by the chance of a shared class."""

    def __init__(self, settings: CsanSettings, shape: Shape) -> None:
        Generators.__init__(self, settings, shape)
        self.regressor = nn.Linear(self.width, shape.classes)
        self.add_ranking(shape, closed_forms=settings.kernel == "on")

    def generate(self, x: Tensor, o: Modality, dropout: float = 0.0) -> Tensor:
        return _RADIUS * F.normalize(super().generate(x, o, dropout), eps=1e-6)

    def classify(self, x: Tensor, modality: Modality) -> tuple[Tensor, Tensor]:
        y = self.generate(x, modality)
        return self.classifier(y), y / _RADIUS

    def label_loss(self, y: Tensor, labels: Tensor) -> Tensor:
        """Eq. 3, squared, on a head of its own, beside the cross-entropy that the posteriors need."""
        squared = (self.regressor(y) / 4 - labels).square().sum(dim=-1)
        return squared + cross_entropy(self.classifier(y), labels)


class Csan(Objective):
    embedder: Generators
    modality_codes: Tensor

    def __init__(self, embedder: Generators, settings: CsanSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder, self.settings = embedder, settings
        self.scaling = per_modality(lambda o: Linear(embedder.width, shape.dims[o]))
        self.coupled_classifier = per_modality(lambda o: nn.Linear(shape.dims[o], shape.classes))
        self.discriminator = Discriminator(embedder.width, embedder.width)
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
        """The couple-generator: back to the features of o, through the other generator's second layer."""
        return self.scaling[o](self.embedder.second[OTHER[o]](y).relu_())

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        dropout, labels = self.settings.dropout, batch.labels
        image, text = (self.embedder.generate(batch.features[o], o, dropout) for o in MODALITIES)
        y = torch.stack([image, text])
        semantic = self.embedder.label_loss(drop(y, dropout), labels).mean(dim=0)

        count = batch.leading(self.settings.probed)
        probes = self._probe(y[:, :count], {o: x[:count] for o, x in batch.features.items()}, labels[:count])
        padded = {name: F.pad(values.mean(dim=0), (0, len(labels) - count)) for name, values in probes.items()}
        return {"image": image, "text": text, "labels": labels, "semantic": semantic, **padded}

    def _probe(self, y: Tensor, x: Mapping[Modality, Tensor], labels: Tensor) -> dict[str, Tensor]:
        """The adversarial and coupled terms, by modality and row."""
        fooling, judging = self.discriminator(y)
        if self.settings.ranking == "posterior":
            fooling, judging = fooling.softmax(dim=2), judging.softmax(dim=2)
        cross_r, cross_s = [], []
        for o, y_o in zip(MODALITIES, y.unbind(), strict=True):
            coupled = self.couple(y_o, o)
            cross_s.append(_distance(self.coupled_classifier[o](coupled), labels))
            again = self.embedder.generate(coupled, o)
            cross_r.append((coupled - x[o]).abs().mean(dim=1) + (again - y_o).abs().mean(dim=1))
        return {
            "adversarial": (fooling - (1 - self.modality_codes)).square().sum(dim=2),  # Eq. 2
            "cross_s": torch.stack(cross_s),  # Eq. 10
            "cross_r": torch.stack(cross_r),  # Eq. 11
            "discriminator": (judging - self.modality_codes).square().sum(dim=2),  # Eq. 14
        }

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        image, text = rows["image"], rows["text"]
        probed = math.ceil(self.settings.probed * len(image))
        return {name: rows[name].sum() / probed for name in ("adversarial", "cross_s", "cross_r", "discriminator")} | {
            "semantic": rows["semantic"].mean(),
            "correlation": correlation_loss(image, text, rows["labels"]),
            "paired": torch.linalg.vector_norm(image - text) / len(image),  # Eq. 8
        }


def correlation_loss(image: Tensor, text: Tensor, labels: Tensor) -> Tensor:
    """Eq. 6, summed over the image-text, image-image and text-text pairs of Eq. 7."""
    image, text = F.normalize(image), F.normalize(text)
    half_cosines = torch.stack([image @ text.T, image @ image.T, text @ text.T]) / 2
    return 3 * F.binary_cross_entropy_with_logits(half_cosines, shares_class(labels).expand_as(half_cosines))


def _distance(prediction: Tensor, labels: Tensor) -> Tensor:
    return torch.linalg.vector_norm(prediction - labels, dim=-1)


def _generators(settings: CsanSettings, shape: Shape) -> Generators:
    return (PosteriorGenerators if settings.ranking == "posterior" else Generators)(settings, shape)


METHOD = Method(CsanSettings, _generators, Csan, PAPER)
