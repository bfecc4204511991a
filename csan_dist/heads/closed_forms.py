"""The posterior head's paths beside the method, solved once on a sample: two classifiers, and CCA within a class."""

import warnings
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods.base import Sample
from csan_dist.methods.settings import Shape
from data_loaders.datasets.items import MODALITIES, Modality

_LEAST_RANK, _MOST_RANK = 256, 1024
"""The paths work on this many principal components, or on two for each class if that lies between."""
_CCA_COMPONENTS = 64
_RIDGE = 0.1
"""Of the kernel ridge regression, as a multiple of the kernel's sharpness."""
_WIDTH_AT_SHARPNESS_ONE, _MOST_SHARPNESS = 640, 5.0
"""Cosines spread more in few dimensions than in many, so below that width the kernel narrows, up to this factor."""


class ClosedForms(nn.Module):
    """Kernel ridge regression and logistic regression to the classes, and ridge CCA between the modalities."""

    SOURCES = 2
    """How many sets of class scores `forward` gives."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        rank = min(max(_LEAST_RANK, 2 * shape.classes), _MOST_RANK, shape.sample_rows)
        self.components = min(_CCA_COMPONENTS, rank, *shape.dims.values())
        self.paths = nn.ModuleDict(
            {m: _Path(dim, min(rank, dim), shape, self.components) for m, dim in shape.dims.items()}
        )

    def fit(self, sample: Sample) -> None:
        """Solves all paths on the sample's labelled pairs."""
        paths = {modality: cast(_Path, self.paths[modality]) for modality in MODALITIES}
        image, text = (path.fit(sample.features[m], sample.labels, sample.keeps_length[m]) for m, path in paths.items())
        left, correlations, right = torch.linalg.svd(image.T @ text / len(image), full_matrices=False)
        for path, directions in zip(paths.values(), (left, right.T), strict=True):
            path.canonical.copy_((path.whitening[:, None] * directions * correlations)[:, : self.components])

    def forward(self, x: Tensor, modality: Modality) -> tuple[list[Tensor], Tensor]:
        """Each classifier's class scores for the scaled rows x, and unit vectors close to those of the rows' pairs."""
        return self.paths[modality](x)


class _Path(nn.Module):
    axes: Tensor
    """The principal axes of the sample, as columns."""
    whitening: Tensor
    """For each axis, the factor that brings it to about unit variance. Weak axes get less, which is CCA's ridge."""
    radius: Tensor
    """What the kernel's points are divided by, where rows keep their lengths. At 0, each has unit length."""
    landmarks: Tensor
    """The sample, as the kernel's points."""
    dual: Tensor
    """The kernel regression's weight of each landmark for each class."""
    linear: Tensor
    """The logistic regression's weights on the axes, with its biases as the last row."""
    canonical: Tensor
    """The CCA directions on the axes, each weighted by its correlation."""

    def __init__(self, dim: int, rank: int, shape: Shape, components: int) -> None:
        super().__init__()
        self.register_buffer("axes", torch.zeros(dim, rank))
        self.register_buffer("whitening", torch.zeros(rank))
        self.register_buffer("radius", torch.zeros(()))
        self.register_buffer("landmarks", torch.zeros(shape.sample_rows, rank))
        self.register_buffer("dual", torch.zeros(shape.sample_rows, shape.classes))
        self.register_buffer("linear", torch.zeros(rank + 1, shape.classes))
        self.register_buffer("canonical", torch.zeros(rank, components))
        self._sharpness = min(_MOST_SHARPNESS, max(1.0, _WIDTH_AT_SHARPNESS_ONE / dim))

    def fit(self, x: Tensor, labels: Tensor, keeps_length: bool) -> Tensor:
        """Solves the classifiers, and returns the sample's whitened principal components."""
        basis = leading_subspace(x, self.axes.shape[1])
        z = x @ basis
        variances, rotation = torch.linalg.eigh(z.T @ z / len(z))
        z = z @ rotation
        self.axes.copy_(basis @ rotation)
        self.whitening.copy_((variances.clamp_min(0) + variances.mean() + 1e-12).rsqrt())
        if keeps_length:
            self.radius.copy_((variances.clamp_min(0) * self.whitening).sum().sqrt())
            # On rows of one length, the kernel is nearly linear already, and this would add nothing.
            self.linear.copy_(_logistic_regression(z, labels))
        self.landmarks.copy_(self._points(z))
        kernel = self._kernel(self.landmarks)
        kernel.diagonal().add_(_RIDGE * self._sharpness)
        # In place, and transposed into LAPACK's layout, which spares copies of the largest matrix.
        factor = torch.linalg.cholesky(kernel.T, out=kernel.T)
        halfway = torch.linalg.solve_triangular(factor, labels - labels.mean(dim=0), upper=False)
        self.dual.copy_(torch.linalg.solve_triangular(factor.T, halfway, upper=True))
        return z * self.whitening

    def forward(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        z = x @ self.axes
        scores = [self._kernel(self._points(z)) @ self.dual, z @ self.linear[:-1] + self.linear[-1]]
        return scores, F.normalize(z @ self.canonical)

    def _points(self, z: Tensor) -> Tensor:
        """Half-way whitened, and about 1 long."""
        points = z * self.whitening.sqrt()
        return torch.where(self.radius > 0, points / self.radius, F.normalize(points))

    def _kernel(self, points: Tensor) -> Tensor:
        """The Gaussian kernel exp(-sharpness * distance^2 / 2) with each landmark."""
        own, theirs = (self._sharpness / 2 * rows.square().sum(dim=1) for rows in (points, self.landmarks))
        return torch.addmm(-theirs, points, self.landmarks.T, alpha=self._sharpness).sub_(own[:, None]).exp_()


def leading_subspace(x: Tensor, rank: int) -> Tensor:
    """An orthonormal basis of `rank` columns near the top principal axes: a random sketch with one power iteration."""
    if rank == x.shape[1]:
        return torch.eye(rank, device=x.device)
    sketch = torch.randn(len(x), rank, generator=torch.Generator().manual_seed(0)).to(x.device)
    return torch.linalg.qr(x.T @ (x @ (x.T @ sketch))).Q


def _logistic_regression(z: Tensor, labels: Tensor) -> Tensor:
    """Weights of shape (columns + 1, classes). A row with several classes counts once for each."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression  # Takes a second to import, and most runs do without.

    rows, classes = labels.nonzero().T.cpu()
    weights = torch.zeros(z.shape[1] + 1, labels.shape[1])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression().fit(z.cpu()[rows].numpy(), classes.numpy())
    fitted = torch.cat([torch.tensor(model.coef_).T, torch.tensor(model.intercept_)[None]]).float()
    # For two classes scikit-learn gives only the second one's logit. The first one's is then 0.
    weights[:, model.classes_[-fitted.shape[1] :]] = fitted
    return weights
