"""Ridge canonical correlation analysis. It needs no labels. Components are weighted by correlation; cosine ranks."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods.base import Embedder, Method, Solver, per_modality
from csan_dist.methods.layers import gram
from csan_dist.methods.settings import ClosedFormSettings, Epochs, Positive, Shape, Width
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, Modality

_RIDGE_FALL = 3
"""From epoch to epoch. Seven such steps span the ridges that real features want."""


class CcaSettings(ClosedFormSettings, frozen=True):
    components: Width = 64
    ridge: Positive = 30.0
    """In the first epoch, as a multiple of a modality's mean variance. Each later epoch tries a third of the last."""
    epochs: Epochs = 7


class Projections(Embedder):
    def __init__(self, settings: CcaSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        components = min(settings.components, *shape.dims.values())
        self.linear = per_modality(lambda modality: nn.Linear(shape.dims[modality], components))

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.linear[modality](x)


class Cca(Solver):
    embedder: Projections

    def __init__(self, embedder: Projections, settings: CcaSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder, self._ridge = embedder, settings.ridge

    def moments(self, batch: Batch) -> dict[str, Tensor]:
        return {"gram": second_moments(batch)}

    def solve(self, sums: Mapping[str, Tensor], epoch: int) -> dict[str, float]:
        correlations = fit_cca(self.embedder.linear, sums["gram"], self._ridge / _RIDGE_FALL ** (epoch - 1))
        return {"correlation": float(correlations.mean())}


def second_moments(batch: Batch) -> Tensor:
    """The sums of products of all columns of both modalities. A last column of ones brings the sums and the count."""
    return gram(F.pad(torch.cat([batch.features[modality] for modality in MODALITIES], dim=1), (0, 1), value=1.0))


def fit_cca(layers: nn.ModuleDict, moments: Tensor, ridge: float) -> Tensor:
    """Sets each modality's linear layer to its canonical directions, each weighted by its correlation.

    Args:
        layers: An `nn.Linear` for each modality, with one output for each component.
        moments: `second_moments` of the training rows, in float64.
        ridge: What is added to each variance, as a multiple of its modality's mean variance.

    Returns:
        The components' correlations.
    """
    components, image_dim = layers["image"].get_parameter("weight").shape
    image, text = columns = slice(0, image_dim), slice(image_dim, -1)
    count = float(moments[-1, -1])
    mean = moments[-1] / count

    def covariance(left: slice, right: slice) -> Tensor:
        return torch.addr(moments[left, right], mean[left], mean[right], beta=1 / count, alpha=-1)

    factors = []
    for own in (covariance(side, side) for side in columns):
        own.diagonal().add_(ridge * own.diagonal().mean())
        factors.append(torch.linalg.cholesky(own))
    whitened = torch.linalg.solve_triangular(factors[0], covariance(image, text), upper=False)
    whitened = torch.linalg.solve_triangular(factors[1].T, whitened, upper=True, left=False)
    left, correlations, right = torch.linalg.svd(whitened, full_matrices=False)
    correlations = correlations[:components]
    for modality, side, factor, directions in zip(MODALITIES, columns, factors, (left, right.T), strict=True):
        weight = torch.linalg.solve_triangular(factor.T, directions[:, :components] * correlations, upper=True)
        layers[modality].load_state_dict({"weight": weight.T, "bias": -mean[side] @ weight})
    return correlations


METHOD = Method(
    CcaSettings,
    Projections,
    Cca,
    paper={"scaling": "none", "ridge": 1e-4, "epochs": 1},
    search={"components": {"log": [4, 256]}, "ridge": {"log": [1, 100]}},
    uses_unlabelled=True,
)
