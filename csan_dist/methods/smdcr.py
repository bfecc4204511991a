"""SMDCR: a pair of linear maps for each direction, with feature selection and pseudo-labels. Equations reconstructed.

With images X, texts T and labels S, image-to-text minimises over V and W

    pairing |XV - TW|^2 + (1 - pairing) |XV - S|^2 + eta (|V|_2,1 + |W|_2,1) + ridge (|V|^2 + |W|^2)

and text-to-image regresses TW on S instead. With eta = 0 this is MDCR.
"""

from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from csan_dist.methods.base import Embedder, Method, Solver
from csan_dist.methods.layers import gram
from csan_dist.methods.settings import ClosedFormSettings, Epochs, Positive, Shape, Weight
from data_loaders.batching.batches import Batch
from data_loaders.datasets.items import MODALITIES, OTHER, Modality, Role

_SMOOTHING = 1e-6
"""|v| is taken as sqrt(|v|^2 + this^2), so that a dropped feature's weight stays finite."""
_SETTLED_CHANGE = 1e-3
"""Solving stops once the labels hold still and the objective changes by less than this share."""


class SmdcrSettings(ClosedFormSettings, frozen=True):
    pairing: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The paper's lambda."""
    eta: Weight = 0.01
    """In units of a modality's root mean sum of squares per feature, which makes it free of scale."""
    ridge: Positive = 0.5
    """In units of a modality's mean squared row length."""
    epochs: Epochs = 8


class DirectionalMaps(Embedder):
    has_roles = True
    maps: Tensor
    """For image queries and for text queries: V above W."""

    def __init__(self, settings: SmdcrSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.register_buffer("maps", torch.zeros(len(MODALITIES), sum(shape.dims.values()), shape.classes))
        self.rows: dict[Modality, slice] = {
            "image": slice(shape.dims["image"]),
            "text": slice(shape.dims["image"], None),
        }

    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return torch.stack([x @ maps[self.rows[modality]] for maps in self.maps], dim=1)

    def vectors(self, y: Tensor, modality: Modality, role: Role) -> Tensor:
        return F.normalize(y[:, MODALITIES.index(modality if role == "query" else OTHER[modality])])


class Smdcr(Solver):
    """The first epoch solves MDCR on the labelled rows. Each later one labels the rest, and takes a reweighted step."""

    embedder: DirectionalMaps
    centres: Tensor
    """Each class's mean features; zeros before the first epoch."""
    objective: Tensor

    def __init__(self, embedder: DirectionalMaps, settings: SmdcrSettings, shape: Shape) -> None:
        super().__init__()
        self.embedder, self._settings = embedder, settings
        self.register_buffer("centres", torch.zeros(shape.classes, sum(shape.dims.values())))
        self.register_buffer("objective", torch.zeros((), dtype=torch.float64))

    def moments(self, batch: Batch) -> dict[str, Tensor]:
        joined, labelled = torch.cat(list(batch.features.values()), dim=1), batch.labels.any(dim=1)
        return {"labelled": gram(joined[labelled]), "unlabelled": gram(joined[~labelled])}

    def statistics(self, batch: Batch) -> dict[str, Tensor]:
        joined, labels = torch.cat(list(batch.features.values()), dim=1), batch.labels.clone()
        unlabelled = ~labels.any(dim=1)
        if self.centres.any():
            closeness = self._projected(joined[unlabelled]) @ self._projected(self.centres).T
            labels[unlabelled, closeness.masked_fill(~self.centres.any(dim=1), -torch.inf).argmax(dim=1)] = 1
        return {"by_class": joined.T @ labels, "class_sizes": labels.sum(dim=0), "rows": labels.any(dim=1).sum()}

    def _projected(self, joined: Tensor) -> Tensor:
        """Each modality through the map that regresses it on the labels."""
        parts = [
            joined[:, rows] @ maps[rows]
            for rows, maps in zip(self.embedder.rows.values(), self.embedder.maps, strict=True)
        ]
        return F.normalize(parts[0] + parts[1])

    def solve(self, sums: Mapping[str, Tensor], epoch: int) -> dict[str, float]:
        moments = sums["labelled"] if epoch == 1 else sums["labelled"] + sums["unlabelled"]
        terms = {f"objective_{query}": self._step(moments, sums, query, reweigh=epoch > 1) for query in MODALITIES}
        centres, objective = (sums["by_class"] / sums["class_sizes"].clamp_min(1)).T.float(), sum(terms.values())
        same_labels = torch.allclose(centres, self.centres, rtol=1e-4, atol=1e-6)
        self.settled.fill_(same_labels and abs(objective - float(self.objective)) <= _SETTLED_CHANGE * objective)
        self.centres.copy_(centres)
        self.objective.fill_(objective)
        return terms

    def _step(self, moments: Tensor, sums: Mapping[str, Tensor], query: Modality, *, reweigh: bool) -> float:
        """Minimise the quadratic that bounds the objective and touches it at the current maps. Returns it per row."""
        settings, maps = self._settings, self.embedder.maps[MODALITIES.index(query)]
        own, other = self.embedder.rows[query], self.embedder.rows[OTHER[query]]
        ridge, eta = torch.empty(2, len(moments), dtype=moments.dtype, device=moments.device)
        for rows in (own, other):
            ridge[rows] = settings.ridge * moments.diagonal()[rows].sum() / sums["rows"]
            eta[rows] = settings.eta * moments.diagonal()[rows].mean().sqrt()

        system = -settings.pairing * moments
        system[own, own] = moments[own, own]
        system[other, other] *= -1
        target = torch.zeros_like(sums["by_class"])
        target[own] = (1 - settings.pairing) * sums["by_class"][own]
        bound = eta / (2 * _lengths(maps.double())) if reweigh else torch.zeros_like(eta)
        system.diagonal().add_(ridge + bound)
        solution = torch.cholesky_solve(target, torch.linalg.cholesky(system))
        maps.copy_(solution)

        # system @ solution is the target, which gives the quadratic terms without another product.
        quadratic = -(solution * target).sum() - bound @ solution.square().sum(dim=1)
        constant = (1 - settings.pairing) * sums["class_sizes"].sum()
        return float((quadratic + constant + eta @ _lengths(solution)) / sums["rows"])


def _lengths(maps: Tensor) -> Tensor:
    return (maps.square().sum(dim=1) + _SMOOTHING**2).sqrt()


METHOD = Method(
    SmdcrSettings,
    DirectionalMaps,
    Smdcr,
    paper={"scaling": "none", "pairing": 0.5, "eta": 0.1, "ridge": 1e-3, "epochs": 20},
    search={"pairing": {"uniform": [0.05, 0.95]}, "eta": {"log": [1e-3, 1]}, "ridge": {"log": [1e-2, 10]}},
    uses_unlabelled=True,
    semi_supervised=True,
)
