"""Ridge canonical correlation analysis. It needs no labels. Components are weighted by correlation; cosine ranks."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from csan_dist.methods.base import Embedder, Method, Solver, per_modality
from csan_dist.methods.pieces import gram
from csan_dist.methods.settings import ClosedFormSettings, Epochs, Positive, Shape, Width
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, Modality


class CcaSettings(ClosedFormSettings, frozen=True):
    components: Width = 64
    ridge: Positive = 30.0
    """In the first epoch, as a multiple of a modality's mean variance. Each later epoch tries a third of the last."""
    epochs: Epochs = 7


class Projections(Embedder):
    def __init__(self, settings: CcaSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.components = min(settings.components, *shape.dims.values())
        self.linear = per_modality(lambda modality: nn.Linear(shape.dims[modality], self.components))

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return self.linear[modality](x)


class Cca(Solver):
    embedder: Projections

    def __init__(self, embedder: Projections, settings: CcaSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder, self._ridge = embedder, settings.ridge
        image_dim = shape.dims["image"]
        self._columns = {"image": slice(0, image_dim), "text": slice(image_dim, -1)}

    def moments(self, batch: Batch) -> dict[str, Tensor]:
        # The column of ones brings the sums and the count along.
        return {"gram": gram(torch.cat([*batch.features.values(), torch.ones_like(batch.labels[:, :1])], dim=1))}

    def solve(self, sums: Mapping[str, Tensor], epoch: int) -> dict[str, float]:
        moments, image, text = sums["gram"], *self._columns.values()
        mean = moments[-1] / moments[-1, -1]

        def covariance(rows: slice, columns: slice) -> Tensor:
            return torch.addr(
                moments[rows, columns], mean[rows], mean[columns], beta=1 / float(moments[-1, -1]), alpha=-1
            )

        factors = []
        for columns in (image, text):
            own = covariance(columns, columns)
            own.diagonal().add_(self._ridge / 3 ** (epoch - 1) * own.diagonal().mean())
            factors.append(torch.linalg.cholesky(own))
        whitened = torch.linalg.solve_triangular(factors[0], covariance(image, text), upper=False)
        whitened = torch.linalg.solve_triangular(factors[1].T, whitened, upper=True, left=False)
        left, correlations, right = torch.linalg.svd(whitened, full_matrices=False)
        kept = slice(0, self.embedder.components)
        for modality, factor, directions in zip(MODALITIES, factors, (left, right.T), strict=True):
            weight = torch.linalg.solve_triangular(factor.T, directions[:, kept] * correlations[kept], upper=True)
            self.embedder.linear[modality].load_state_dict(
                {"weight": weight.T, "bias": -mean[self._columns[modality]] @ weight}
            )
        return {"correlation": float(correlations[kept].mean())}


METHOD = Method(
    CcaSettings,
    Projections,
    Cca,
    paper={"scaling": "none", "ridge": 1e-4, "epochs": 1},
    search={"components": {"log": [4, 256]}, "ridge": {"log": [1, 100]}},
    uses_unlabelled=True,
)
