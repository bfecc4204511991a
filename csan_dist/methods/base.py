"""What a method provides. See CONTRIBUTING.md for a worked example."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.methods.scaling import Scaler
from csan_dist.methods.settings import Settings, Shape
from data_loaders.batching.batches import Batch
from data_loaders.common.errors import UserError, unknown
from data_loaders.datasets.items import MODALITIES, Modality, Role

ROLES: tuple[Role, Role] = ("query", "gallery")


@dataclass(frozen=True)
class Sample(Batch):
    """Scaled, labelled training rows: the same ones for every run on a dataset, whatever its seed or its workers."""

    _fitted: dict[type, dict[str, Tensor]] = field(default_factory=dict)

    def fit_once(self, module: nn.Module, fit: Callable[[Batch], None]) -> None:
        """For a module that depends on the sample alone: later trials of a campaign get a copy of the first fit."""
        if type(module) not in self._fitted:
            fit(self)
            self._fitted[type(module)] = {name: tensor.clone() for name, tensor in module.state_dict().items()}
        module.load_state_dict(self._fitted[type(module)])


class Embedder(nn.Module, ABC):
    """The part of a method that is saved. Every ranking is the inner product of its vectors."""

    has_roles = False
    """Whether a row's vector as a query differs from its vector in a gallery."""
    is_binary = False
    """Whether vectors hold only -1 and 1, so that an index can pack them."""
    choices: Mapping[str, tuple[float, ...]] = {}
    """Scalar buffers that affect only `vectors`, and the values among which validation MAP chooses for each."""

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__()
        self.scalers = per_modality(lambda m: Scaler(shape.dims[m]) if settings.scaling == "auto" else nn.Identity())

    def scale(self, features: Tensor, modality: Modality) -> Tensor:
        return self.scalers[modality](features)

    def prepare(self, sample: Sample) -> None:
        """Optionally fit something before training starts."""

    @abstractmethod
    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        """Scaled features -> the common representation y."""

    def vectors(self, y: Tensor, modality: Modality, role: Role) -> Tensor:
        """y -> the vectors that are ranked. Unless overridden, the ranking is by cosine."""
        return F.normalize(y)

    def calibrate(self, y: Mapping[Modality, Tensor], labels: Tensor) -> None:
        """Optionally fit how `vectors` scores, on validation rows, before each validation."""


class Objective(nn.Module, ABC):
    """An embedder with the parts that only training needs. One Adam minimises the weighted sum of the terms."""

    embedder: Embedder
    weights: dict[str, float]

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Tensors with a row for each row of this worker's part of the batch, which may be empty."""

    @abstractmethod
    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The loss terms, from `forward`'s tensors for the whole batch. Uses no parameter."""


class Solver(nn.Module, ABC):
    """A closed-form method. The loop sums its measures over all rows and workers in float64, and it solves."""

    embedder: Embedder
    settled: Tensor
    """Set it once further epochs would change nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("settled", torch.tensor(False))

    @abstractmethod
    def moments(self, batch: Batch) -> dict[str, Tensor]:
        """Sums over the rows that never change, and so are taken once."""

    def statistics(self, batch: Batch) -> dict[str, Tensor]:
        """Sums that depend on the current solution, taken each epoch."""
        return {}

    @abstractmethod
    def solve(self, sums: Mapping[str, Tensor], epoch: int) -> dict[str, float]:
        """Update the embedder, and return figures to log. Keep all state in buffers, which checkpoints hold."""


@dataclass(frozen=True)
class Method:
    settings: type[Settings]
    """Its defaults are the default recipe."""
    embedder: Callable[[Any, Shape], Embedder]
    objective: Callable[[Any, Any, Shape], Objective | Solver]
    """Built from the embedder, the settings and the shape."""
    paper: Mapping[str, Any] = field(default_factory=dict)
    """Where the published settings differ from the defaults."""
    search: dict[str, Any] = field(default_factory=dict)
    """What `csan tune` searches by default besides alpha, beta, chi and lr, as in a campaign file."""
    uses_unlabelled: bool = False
    """Whether batches include rows without a class, whose labels are all 0."""

    def configure(self, recipe: str, overrides: Mapping[str, Any]) -> Settings:
        recipes = {"default": {}, "paper": self.paper}
        if recipe not in recipes:
            raise unknown("recipe", recipe, recipes)
        for key in overrides:
            if key not in self.settings.model_fields:
                raise unknown("setting", key, self.settings.model_fields)
        try:
            return self.settings.model_validate({**recipes[recipe], **overrides})
        except ValidationError as error:
            problem = error.errors()[0]
            raise UserError(f"Bad setting {problem['loc'][0]}={problem['input']}: {problem['msg']}.") from None


def per_modality(build: Callable[[Modality], nn.Module]) -> nn.ModuleDict:
    return nn.ModuleDict({modality: build(modality) for modality in MODALITIES})
