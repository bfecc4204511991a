"""What a head provides."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from csan_dist.methods.base import Embedder, Sample
from csan_dist.methods.settings import Settings, Shape
from data_loaders.datasets.items import Modality, Role

Parts = dict[str, Tensor]
"""What a head computes once for some rows, by name. Validation then tries its `choices` on these at little cost."""


class Head(nn.Module):
    """The head that adds nothing: the method's own ranking. Other heads override its steps.

    A head has no trained parameters. It is fitted in closed form, and keeps its state in buffers. The embedder is
    passed to each step and is not held, so that neither's weights are saved twice.

    Args:
        embedder: The method's, from which a head may take the widths that it needs.
        settings: The method's.
        shape: What is known of the data.
    """

    choices: Mapping[str, tuple[float, ...]] = {}
    """Scalar buffers that affect only `vectors`, and the values among which validation chooses for each."""

    def __init__(self, embedder: Embedder, settings: Settings, shape: Shape) -> None:
        super().__init__()
        self.has_roles, self.is_binary = embedder.has_roles, embedder.is_binary

    def prepare(self, sample: Sample) -> None:
        """Fits what does not depend on the embedder, once, before training starts."""

    def refit(self, embedder: Embedder, sample: Sample) -> None:
        """Fits what depends on the embedder's current weights, before each validation."""

    def parts(self, embedder: Embedder, x: Tensor, y: Tensor, modality: Modality) -> Parts:
        """The costly work for the scaled features x, whose representation is y."""
        return {"y": y}

    def calibrate(self, embedder: Embedder, parts: Mapping[Modality, Parts], labels: Tensor) -> None:
        """Fits how `vectors` scores, on validation pairs with these multi-hot labels."""
        embedder.calibrate({modality: its_parts["y"] for modality, its_parts in parts.items()}, labels)

    def vectors(self, embedder: Embedder, parts: Parts, modality: Modality, role: Role) -> Tensor:
        """The vectors whose inner products rank."""
        return embedder.vectors(parts["y"], modality, role)


@torch.no_grad()
def example_output(embedder: Embedder, shape: Shape) -> Tensor:
    """The embedder's y for no rows at all, which has the right widths and draws no random number."""
    return embedder.represent(torch.zeros(0, shape.dims["image"]), "image")
