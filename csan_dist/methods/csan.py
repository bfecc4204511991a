"""CSAN, the cross-coupled semantic adversarial network. Equation numbers are the paper's; see docs/methods.md."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods.adversary import Discriminator
from csan_dist.methods.base import OTHER, Embedder, Method, Objective, per_modality
from csan_dist.methods.settings import GradientSettings, Shape, Weight, Width
from data_loaders.batches import Batch
from data_loaders.pairs import MODALITIES, Modality


class CsanSettings(GradientSettings, frozen=True):
    hidden: Width = 256
    alpha: Weight = 1.5
    """Of the semantic term L_s."""
    beta: Weight = 1e-4
    """Of the correlation term L_C."""
    chi: Weight = 10.0
    """Of the paired distance l_r within L_C."""
    adversarial: Weight = 0.02
    """Of L_G."""
    discriminator: Weight = 1.0
    """Of L_D, which trains D alone."""
    cross_r: Weight = 0.1
    cross_s: Weight = 0.1


PAPER = {
    "hidden": 2048,
    "alpha": 1.5,
    "beta": 1e-4,
    "chi": 10.0,
    "adversarial": 1.0,
    "cross_r": 1.0,
    "cross_s": 1.0,
    "scaling": "none",
    "epochs": 500,
    "patience": 100,
    "batch_size": 100,
    "lr": 2e-4,
    "momentum": 0.5,
    "schedule": "constant",
}


class Generators(Embedder):
    """G_o, two layers for each modality, and the classifier R that they share."""

    def __init__(self, settings: CsanSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.first = per_modality(lambda o: nn.Linear(shape.dims[o], settings.hidden))
        self.second = per_modality(lambda o: nn.Linear(settings.hidden, settings.hidden))
        self.classifier = nn.Linear(settings.hidden, shape.classes)

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.second[modality](self.first[modality](x).relu_()).relu_()


class Csan(Objective):
    embedder: Generators

    def __init__(self, embedder: Generators, settings: CsanSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder = embedder
        self.scaling = per_modality(lambda o: nn.Linear(settings.hidden, shape.dims[o]))
        self.coupled_classifier = per_modality(lambda o: nn.Linear(shape.dims[o], shape.classes))
        self.discriminator = Discriminator(settings.hidden, settings.hidden)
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
        generate, x, labels = self.embedder.represent, batch.features, batch.labels
        y = torch.stack([generate(x[o], o) for o in MODALITIES])
        fooling, judging = self.discriminator(y)
        cross_r, cross_s = [], []
        for o, y_o in zip(MODALITIES, y.unbind(), strict=True):
            coupled = self.couple(y_o, o)
            cross_s.append(_distance(self.coupled_classifier[o](coupled), labels))
            cross_r.append((coupled - x[o]).abs().mean(dim=1) + (generate(coupled, o) - y_o).abs().mean(dim=1))
        by_modality = {
            "adversarial": (fooling - (1 - self.modality_codes)).square().sum(dim=2),  # Eq. 2
            "semantic": _distance(self.embedder.classifier(y), labels),  # Eq. 3
            "cross_s": torch.stack(cross_s),  # Eq. 10
            "cross_r": torch.stack(cross_r),  # Eq. 11
            "discriminator": (judging - self.modality_codes).square().sum(dim=2),  # Eq. 14
        }
        return {name: rows.mean(dim=0) for name, rows in by_modality.items()} | {
            "image": y[0],
            "text": y[1],
            "labels": labels,
        }

    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        image, text = rows["image"], rows["text"]
        return {name: rows[name].mean() for name in self.weights if name in rows} | {
            "correlation": correlation_loss(image, text, rows["labels"]),
            "paired": torch.linalg.vector_norm(image - text) / len(image),  # Eq. 8
        }


def correlation_loss(image: Tensor, text: Tensor, labels: Tensor) -> Tensor:
    """Eq. 6, summed over the image-text, image-image and text-text pairs of Eq. 7."""
    shares_class = (labels @ labels.T).clamp_max_(1)
    image, text = F.normalize(image), F.normalize(text)
    half_cosines = torch.stack([image @ text.T, image @ image.T, text @ text.T]) / 2
    return 3 * F.binary_cross_entropy_with_logits(half_cosines, shares_class.expand_as(half_cosines))


def _distance(prediction: Tensor, labels: Tensor) -> Tensor:
    return torch.linalg.vector_norm(prediction - labels, dim=-1)


METHOD = Method(CsanSettings, Generators, Csan, PAPER)
