"""Ranks by the chance of a shared class and, within a class, by closeness."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from csan_dist.heads.base import Head, Parts, example_output
from csan_dist.heads.calibration import fit_blend
from csan_dist.heads.closed_forms import ClosedForms
from csan_dist.methods.base import Embedder, Sample
from csan_dist.methods.settings import Settings, Shape
from data_loaders.datasets.items import MODALITIES, Modality, Role

_READOUT_RIDGE = 0.1
"""Of the linear readout, as a multiple of the mean squared column of its input."""


class PosteriorHead(Head):
    """A vector is the calibrated class posterior, followed by a unit vector at a weight that validation chooses.

    The posterior blends the method's class scores with those of the closed forms, if `kernel` is on. For a method
    without a classifier, a ridge regression reads the classes off its representation.
    """

    blend: Tensor
    """For each modality, the weight of each source of class scores. The method's come first."""
    closeness: Tensor
    """The weight of the unit vectors' cosine, beside the chance of a shared class."""
    readout: Tensor | None
    """For each modality, the ridge regression's weights. None for a method with a classifier."""
    choices: Mapping[str, tuple[float, ...]] = {"closeness": (0.02, 0.1, 0.3, 1.0)}

    def __init__(self, embedder: Embedder, settings: Settings, shape: Shape) -> None:
        super().__init__(embedder, settings, shape)
        self.has_roles = self.is_binary = False
        self.closed_forms = ClosedForms(shape) if settings.kernel == "on" else None
        y = example_output(embedder, shape)
        readout = torch.zeros(len(MODALITIES), _direction(y).shape[1], shape.classes)
        self.register_buffer("readout", readout if embedder.class_scores(y) is None else None)
        self.register_buffer(
            "blend", torch.ones(len(MODALITIES), 1 + (ClosedForms.SOURCES if self.closed_forms else 0))
        )
        self.register_buffer("closeness", torch.tensor(self.choices["closeness"][0]))

    def prepare(self, sample: Sample) -> None:
        if self.closed_forms:
            sample.fit_once(self.closed_forms, self.closed_forms.fit)

    def refit(self, embedder: Embedder, sample: Sample) -> None:
        if self.readout is None:
            return
        for weights, modality in zip(self.readout, MODALITIES, strict=True):
            inputs = _direction(embedder.represent(sample.features[modality], modality))
            system = inputs.T @ inputs
            system.diagonal().add_(_READOUT_RIDGE * len(inputs) / inputs.shape[1])
            weights.copy_(torch.linalg.solve(system, inputs.T @ (sample.labels - sample.labels.mean(dim=0))))

    def parts(self, embedder: Embedder, x: Tensor, y: Tensor, modality: Modality) -> Parts:
        unit = _direction(y)
        own = embedder.class_scores(y) if self.readout is None else unit @ self.readout[MODALITIES.index(modality)]
        assert own is not None
        if not self.closed_forms:
            return {"scores": own[..., None], "unit": unit}
        others, unit = self.closed_forms(x, modality)
        return {"scores": torch.stack([own, *others], dim=2), "unit": unit}

    def calibrate(self, embedder: Embedder, parts: Mapping[Modality, Parts], labels: Tensor) -> None:
        self.blend.copy_(torch.stack([fit_blend(parts[modality]["scores"], labels) for modality in MODALITIES]))

    def vectors(self, embedder: Embedder, parts: Parts, modality: Modality, role: Role) -> Tensor:
        return torch.cat([self.posterior(parts, modality), self.closeness.sqrt() * parts["unit"]], dim=1)

    def posterior(self, parts: Parts, modality: Modality) -> Tensor:
        """Each row's probability of each class."""
        return (parts["scores"] @ self.blend[MODALITIES.index(modality)]).softmax(dim=1)


def _direction(y: Tensor) -> Tensor:
    return F.normalize(y.flatten(1))
