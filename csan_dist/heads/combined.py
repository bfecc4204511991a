"""The head for the goal `both`: the hubness head's ranking, with a small bonus for a likely shared class."""

from collections.abc import Mapping

import torch
from torch import Tensor

from csan_dist.heads.base import Parts
from csan_dist.heads.hubness import HubnessHead
from csan_dist.heads.posteriors import PosteriorHead
from csan_dist.methods.base import Embedder, Sample
from csan_dist.methods.settings import Settings, Shape
from data_loaders.datasets.items import Modality, Role


class CombinedHead(HubnessHead):
    """Adds `bonus` times the chance of a shared class to the hubness head's score.

    Posteriors know only the training classes, and file anything new under one of those. Validation rows of the same
    classes cannot show that harm, so the largest bonus on offer is small beside the differences between cosines.
    """

    bonus: Tensor
    choices: Mapping[str, tuple[float, ...]] = {**HubnessHead.choices, "bonus": (0.05, 0.0, 0.02, 0.1)}

    def __init__(self, embedder: Embedder, settings: Settings, shape: Shape) -> None:
        super().__init__(embedder, settings, shape)
        self.classes = PosteriorHead(embedder, settings, shape)
        self.register_buffer("bonus", torch.tensor(self.choices["bonus"][0]))

    def prepare(self, sample: Sample) -> None:
        self.classes.prepare(sample)

    def refit(self, embedder: Embedder, sample: Sample) -> None:
        super().refit(embedder, sample)
        self.classes.refit(embedder, sample)

    def parts(self, embedder: Embedder, x: Tensor, y: Tensor, modality: Modality) -> Parts:
        return super().parts(embedder, x, y, modality) | self.classes.parts(embedder, x, y, modality)

    def calibrate(self, embedder: Embedder, parts: Mapping[Modality, Parts], labels: Tensor) -> None:
        super().calibrate(embedder, parts, labels)
        self.classes.calibrate(embedder, parts, labels)

    def vectors(self, embedder: Embedder, parts: Parts, modality: Modality, role: Role) -> Tensor:
        posterior = self.classes.posterior(parts, modality)
        return torch.cat([super().vectors(embedder, parts, modality, role), self.bonus.sqrt() * posterior], dim=1)
