"""A model as a chain of modules: scaling -> method -> head -> vector.

The encoders come before it. They are frozen, so a dataset's features are a cache of their output.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from csan_dist.heads import HEADS
from csan_dist.heads.base import Parts
from csan_dist.methods.base import Embedder, Sample, per_modality
from csan_dist.methods.settings import Settings, Shape
from csan_dist.models.scaling import Scaler
from data_loaders.datasets.items import Modality, Role


class Chain(nn.Module):
    """Maps features to the vectors whose inner products rank.

    Args:
        embedder: The method's, on the CPU.
        settings: The method's, which also choose the scaling and the head.
        shape: What is known of the data.
    """

    def __init__(self, embedder: Embedder, settings: Settings, shape: Shape) -> None:
        super().__init__()
        self.scalers = make_scalers(settings.scaling, shape)
        self.embedder = embedder
        self.head = HEADS[settings.head or "none"](embedder, settings, shape)

    def forward(self, features: Tensor, modality: Modality, role: Role) -> Tensor:
        """The vectors of unscaled features of shape (rows, width)."""
        return self.vectors(self.parts(self.scalers[modality](features), modality), modality, role)

    @torch.no_grad()
    def prepare(self, sample: Sample) -> None:
        """Fits what the method and the head take from a sample of the training rows, before training starts."""
        self.embedder.prepare(sample)
        self.head.prepare(sample)

    def parts(self, x: Tensor, modality: Modality) -> Parts:
        """The costly steps after scaling. Neither the role nor any of the `choices` affects them."""
        return self.head.parts(self.embedder, x, self.embedder.represent(x, modality), modality)

    def vectors(self, parts: Parts, modality: Modality, role: Role) -> Tensor:
        """The last step, from `parts` to vectors."""
        return self.head.vectors(self.embedder, parts, modality, role)

    def choices(self) -> Iterator[tuple[Tensor, tuple[float, ...]]]:
        """Each scalar buffer that validation is to set, with the values to try."""
        for module in (self.embedder, self.head):
            yield from ((module.get_buffer(name), values) for name, values in module.choices.items())


def make_scalers(scaling: str, shape: Shape) -> nn.ModuleDict:
    """An unfitted scaler for each modality, or modules that do nothing if the `scaling` setting is "none"."""
    if scaling == "none":
        return per_modality(lambda modality: nn.Identity())
    return per_modality(lambda modality: Scaler(shape.dims[modality]))
