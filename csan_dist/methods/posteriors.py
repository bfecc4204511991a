"""Ranks by the chance of a shared class and, within a class, by closeness."""

from abc import abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from csan_dist.methods.base import Embedder, Sample
from csan_dist.methods.calibration import fit_blend
from csan_dist.methods.closed_forms import ClosedForms
from csan_dist.methods.settings import Shape
from data_loaders.datasets.items import MODALITIES, Modality, Role


class PosteriorRanking(Embedder):
    """A vector is the calibrated class posterior, followed by a unit vector at a weight that validation chooses."""

    blend: Tensor
    """For each modality, the weights of the network's class scores and the kernel's."""
    closeness: Tensor
    choices: Mapping[str, tuple[float, ...]] = {"closeness": (0.02, 0.1, 0.3, 1.0)}

    def add_ranking(self, shape: Shape, *, closed_forms: bool) -> None:
        self._classes, self._sources = shape.classes, 1 + closed_forms
        self.closed_forms = ClosedForms(shape, shape.sample_rows) if closed_forms else None
        self.register_buffer("blend", torch.ones(len(MODALITIES), self._sources))
        self.register_buffer("closeness", torch.zeros(()))

    @abstractmethod
    def classify(self, x: Tensor, modality: Modality) -> tuple[Tensor, Tensor]:
        """The network's class scores, and its common representation as a unit vector."""

    def prepare(self, sample: Sample) -> None:
        if self.closed_forms:
            sample.fit_once(self.closed_forms, self.closed_forms.fit)

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        logits, unit = self.classify(x, modality)
        return torch.cat([logits, *(self.closed_forms(x, modality) if self.closed_forms else [unit])], dim=1)

    def calibrate(self, y: Mapping[Modality, Tensor], labels: Tensor) -> None:
        self.blend.copy_(torch.stack([fit_blend(self._split(y[modality])[0], labels) for modality in MODALITIES]))

    def vectors(self, y: Tensor, modality: Modality, role: Role) -> Tensor:
        scores, unit = self._split(y)
        posterior = (scores @ self.blend[MODALITIES.index(modality)]).softmax(dim=1)
        return torch.cat([posterior, self.closeness.sqrt() * unit], dim=1)

    def _split(self, y: Tensor) -> tuple[Tensor, Tensor]:
        end = self._sources * self._classes
        return y[:, :end].unflatten(1, (self._sources, self._classes)).transpose(1, 2), y[:, end:]
