"""Turns class scores into posteriors that mean what they say."""

import torch
from torch import Tensor
from torch.nn import functional as F

_NEWTON_STEPS = 10
"""Each moves the standardised weights by at most 1, which also bounds how sure a posterior can become."""


def fit_blend(scores: Tensor, labels: Tensor) -> Tensor:
    """The weights w that minimise the log-loss of softmax(scores @ w), for scores of (rows, classes, sources).

    The problem is convex, and a slight pull towards 0 keeps it bounded where the classes are separable.
    """
    spread = scores.std(dim=1).mean(dim=0).clamp_min(1e-12)
    z, rows = scores / spread, len(scores)
    wanted = torch.einsum("rc,rcs->s", F.normalize(labels, p=1), z) / rows
    weights, identity = z.new_zeros(len(spread)), torch.eye(len(spread), device=z.device)
    for _ in range(_NEWTON_STEPS):
        weighted = (z @ weights).softmax(dim=1)[..., None] * z
        expected = weighted.sum(dim=1)
        curvature = (weighted.flatten(0, 1).T @ z.flatten(0, 1) - expected.T @ expected + identity) / rows
        step = torch.linalg.solve(curvature, expected.mean(dim=0) - wanted + weights / rows)
        weights = weights - step / step.norm().clamp_min(1)
    return weights / spread
