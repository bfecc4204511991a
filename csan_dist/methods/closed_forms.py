"""Two paths beside CSAN's generators, solved once on a sample: kernel ridge to the classes, and CCA within a class."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods.settings import Shape
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, Modality

_LEAST_RANK = 256
_CCA_COMPONENTS = 64


class ClosedForms(nn.Module):
    def __init__(self, shape: Shape, rows: int) -> None:
        super().__init__()
        rank = min(max(_LEAST_RANK, 2 * shape.classes), 1024, rows)
        self.components = min(_CCA_COMPONENTS, rank, *shape.dims.values())
        self.paths = nn.ModuleDict(
            {m: _Path(dim, min(rank, dim), rows, shape.classes, self.components) for m, dim in shape.dims.items()}
        )

    def fit(self, sample: Batch) -> None:
        paths = [cast(_Path, self.paths[modality]) for modality in MODALITIES]
        image, text = (path.fit(sample.features[m], sample.labels) for m, path in zip(MODALITIES, paths, strict=True))
        left, correlations, right = torch.linalg.svd(image.T @ text / len(image), full_matrices=False)
        for path, directions in zip(paths, (left, right.T), strict=True):
            path.canonical.copy_((path.whitening[:, None] * directions * correlations)[:, : self.components])

    def forward(self, x: Tensor, modality: Modality) -> tuple[Tensor, Tensor]:
        """Class scores, and a unit vector that is close to that of the row's pair."""
        return self.paths[modality](x)


class _Path(nn.Module):
    axes: Tensor
    whitening: Tensor
    landmarks: Tensor
    dual: Tensor
    canonical: Tensor

    def __init__(self, dim: int, rank: int, rows: int, classes: int, components: int) -> None:
        super().__init__()
        self.register_buffer("axes", torch.zeros(dim, rank))
        self.register_buffer("whitening", torch.zeros(rank))
        self.register_buffer("landmarks", torch.zeros(rows, rank))
        self.register_buffer("dual", torch.zeros(rows, classes))
        self.register_buffer("canonical", torch.zeros(rank, components))
        # Cosines spread more in few dimensions than in many, and there a narrower kernel pays.
        self._sharpness = min(5.0, max(1.0, 640 / dim))

    def fit(self, x: Tensor, labels: Tensor) -> Tensor:
        """Solve the kernel ridge regression, and return the sample's whitened principal components."""
        basis = _leading_subspace(x, self.axes.shape[1])
        z = x @ basis
        variances, rotation = torch.linalg.eigh(z.T @ z / len(z))
        z = z @ rotation
        self.axes.copy_(basis @ rotation)
        self.whitening.copy_((variances.clamp_min(0) + variances.mean() + 1e-12).rsqrt())
        self.landmarks.copy_(self._on_sphere(z))
        kernel = self._kernel(self.landmarks)
        kernel.diagonal().add_(0.1 * self._sharpness)
        # In place, and transposed into LAPACK's layout, which spares copies of the largest matrix.
        factor = torch.linalg.cholesky(kernel.T, out=kernel.T)
        halfway = torch.linalg.solve_triangular(factor, labels - labels.mean(dim=0), upper=False)
        self.dual.copy_(torch.linalg.solve_triangular(factor.T, halfway, upper=True))
        return z * self.whitening

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z = x @ self.axes
        return self._kernel(self._on_sphere(z)) @ self.dual, F.normalize(z @ self.canonical)

    def _on_sphere(self, z: Tensor) -> Tensor:
        return F.normalize(z * self.whitening.sqrt())

    def _kernel(self, points: Tensor) -> Tensor:
        """exp(sharpness * (cosine - 1)) with each landmark."""
        return (self._sharpness * points @ self.landmarks.T).sub_(self._sharpness).exp_()


def _leading_subspace(x: Tensor, rank: int) -> Tensor:
    """An orthonormal basis near the top principal axes: a random sketch with one power iteration."""
    if rank == x.shape[1]:
        return torch.eye(rank, device=x.device)
    sketch = torch.randn(len(x), rank, generator=torch.Generator().manual_seed(0)).to(x.device)
    return torch.linalg.qr(x.T @ (x @ (x.T @ sketch))).Q
