"""Marks down hubs: items that lie close to most queries, and so crowd out the right result.

An item's hubness is its mean score for its nearest training queries. Subtracting it is known as cross-domain
similarity local scaling (Conneau et al., 2018). It needs no labels.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from csan_dist.heads.base import Head, Parts, example_output
from csan_dist.methods.base import Embedder, Sample
from csan_dist.methods.settings import Settings, Shape
from data_loaders.datasets.items import MODALITIES, OTHER, Modality, Role

_BANK_ROWS = 2048
"""The training queries that are kept for each modality. They are saved with the model, and set its size."""
_NEIGHBOURS = 16
"""Few enough to tell a hub from its surroundings, and enough that no single query decides."""
_TYPICAL_STRIDE = 8
"""The typical hubness only shifts all scores alike, so a rough mean over a part of the bank will do."""


class HubnessHead(Head):
    """The method's own score, minus `penalty` times the hubness of both the image and the text.

    Two further coordinates make that an inner product. A query's own hubness is the same for all its results, so it
    changes no ranking, and including it lets one vector serve as a query and in a gallery.
    """

    banks: Tensor
    """For each modality, the query vectors of some training rows."""
    typical: Tensor
    """For each modality, the mean hubness of those rows. Subtracting it keeps scores near the method's own."""
    penalty: Tensor
    choices: Mapping[str, tuple[float, ...]] = {"penalty": (0.5, 0.25, 0.75)}

    def __init__(self, embedder: Embedder, settings: Settings, shape: Shape) -> None:
        super().__init__(embedder, settings, shape)
        self.is_binary = False
        width = embedder.vectors(example_output(embedder, shape), "image", "query").shape[1]
        self.register_buffer("banks", torch.zeros(len(MODALITIES), min(shape.sample_rows, _BANK_ROWS), width))
        self.register_buffer("typical", torch.zeros(len(MODALITIES)))
        self.register_buffer("penalty", torch.tensor(self.choices["penalty"][0]))

    def refit(self, embedder: Embedder, sample: Sample) -> None:
        # Spread evenly over the sample, which is in the file's order and so may be sorted by class.
        rows = torch.linspace(0, len(sample.labels) - 1, self.banks.shape[1]).round().long()
        y = {modality: embedder.represent(sample.single[modality][rows], modality) for modality in MODALITIES}
        self.banks.copy_(torch.stack([embedder.vectors(y[modality], modality, "query") for modality in MODALITIES]))
        self.typical.copy_(
            torch.stack([self._hubness(embedder, y[m][::_TYPICAL_STRIDE], m).mean() for m in MODALITIES])
        )

    def parts(self, embedder: Embedder, x: Tensor, y: Tensor, modality: Modality) -> Parts:
        return {"y": y, "hubness": self._hubness(embedder, y, modality) - self.typical[MODALITIES.index(modality)]}

    def vectors(self, embedder: Embedder, parts: Parts, modality: Modality, role: Role) -> Tensor:
        own = super().vectors(embedder, parts, modality, role)
        extra = own.new_ones(own.shape[0], len(MODALITIES))  # In an exported graph, `len` would be a constant.
        extra[:, MODALITIES.index(modality)] = -self.penalty * parts["hubness"]
        return torch.cat([own, extra], dim=1)

    def _hubness(self, embedder: Embedder, y: Tensor, modality: Modality) -> Tensor:
        scores = embedder.vectors(y, modality, "gallery") @ self.banks[MODALITIES.index(OTHER[modality])].T
        # The nearest query is skipped. For a training item it is its own pair, which does not make it a hub.
        return scores.topk(min(_NEIGHBOURS + 1, scores.shape[1])).values[:, 1:].mean(dim=1)
