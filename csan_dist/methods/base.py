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

from csan_dist.methods.settings import Settings, Shape
from data_loaders.batching.batches import Batch
from data_loaders.common.errors import UserError, unknown
from data_loaders.datasets.items import MODALITIES, Modality, Role


@dataclass(frozen=True, kw_only=True)
class Sample(Batch):
    """Scaled training rows: the same ones for every run on a dataset, whatever its seed or its workers."""

    single: dict[Modality, Tensor]
    """As `features`, but with one caption of each item in place of its pooled text. That is what queries look like."""
    keeps_length: dict[Modality, bool]
    """For each modality, whether scaling left the rows' lengths in. Otherwise all rows are equally long."""
    _fitted: dict[type, dict[str, Tensor]] = field(default_factory=dict)

    def fit_once(self, module: nn.Module, fit: Callable[[Sample], None]) -> None:
        """Fits a module that depends on the sample alone. Later trials of a campaign get a copy of the first fit.

        Args:
            module: The module, whose type names the fit.
            fit: Sets the module's state from this sample.
        """
        if type(module) not in self._fitted:
            fit(self)
            self._fitted[type(module)] = {name: tensor.clone() for name, tensor in module.state_dict().items()}
        module.load_state_dict(self._fitted[type(module)])


class Embedder(nn.Module, ABC):
    """The part of a method that is saved. It maps each modality's scaled features into a common space.

    Args:
        settings: The method's, with none left open.
        shape: What is known of the data.
    """

    has_roles = False
    """Whether a row's vector as a query differs from its vector in a gallery."""
    is_binary = False
    """Whether vectors hold only -1 and 1, so that an index can pack them."""
    choices: Mapping[str, tuple[float, ...]] = {}
    """Scalar buffers that affect only `vectors`, and the values among which validation chooses for each."""

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__()

    def prepare(self, sample: Sample) -> None:
        """Optionally fits something on a sample of the training rows, before training starts."""

    @abstractmethod
    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        """Maps scaled features, of shape (rows, width), to their common representation y."""

    def vectors(self, y: Tensor, modality: Modality, role: Role) -> Tensor:
        """Maps y to the method's own ranking, which is an inner product. Unless overridden, it is the cosine."""
        return F.normalize(y)

    def class_scores(self, y: Tensor) -> Tensor | None:
        """Logits of shape (rows, classes), if the method has a classifier. Else the posterior head fits its own."""
        return None

    def calibrate(self, y: Mapping[Modality, Tensor], labels: Tensor) -> None:
        """Optionally fits how `vectors` scores, before each validation.

        Args:
            y: Each modality's representation of the validation pairs.
            labels: Their classes, multi-hot.
        """


class Objective(nn.Module, ABC):
    """An embedder with the parts that only training needs. One AdamW minimises the weighted sum of the terms.

    Parameters with `requires_grad=False` are frozen: they are saved, and never changed.
    """

    embedder: Embedder
    weights: dict[str, float]
    """The weight of each of `terms` in the loss."""

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Returns tensors with a row for each row of this worker's part of the batch, which may be empty."""

    @abstractmethod
    def terms(self, rows: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns the loss terms, from `forward`'s tensors for the whole batch. It must use no parameter."""


class Solver(nn.Module, ABC):
    """A closed-form method. The loop sums its statistics over all rows and workers in float64, and then it solves."""

    embedder: Embedder
    settled: Tensor
    """Set it once further epochs would change nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("settled", torch.tensor(False))

    @abstractmethod
    def moments(self, batch: Batch) -> dict[str, Tensor]:
        """Returns sums over the batch's rows that never change, and so are taken once."""

    def statistics(self, batch: Batch) -> dict[str, Tensor]:
        """Returns sums over the batch's rows that depend on the current solution, and so are taken each epoch."""
        return {}

    @abstractmethod
    def solve(self, sums: Mapping[str, Tensor], epoch: int) -> dict[str, float]:
        """Updates the embedder. All state must be kept in buffers, which checkpoints hold.

        Args:
            sums: `moments` and `statistics`, summed over all training rows.
            epoch: Counted from 1.

        Returns:
            Figures to log.
        """


@dataclass(frozen=True)
class Method:
    """All that the loop needs to know of a method."""

    settings: type[Settings]
    """Its defaults are the default recipe."""
    embedder: Callable[[Any, Shape], Embedder]
    """Builds the embedder from the settings and the shape."""
    objective: Callable[[Any, Any, Shape], Objective | Solver]
    """Builds the objective or the solver from the embedder, the settings and the shape."""
    paper: Mapping[str, Any] = field(default_factory=dict)
    """Where the published settings differ from the defaults."""
    search: dict[str, Any] = field(default_factory=dict)
    """What `csan tune` searches by default besides alpha, beta, chi and lr, as in a campaign file."""
    uses_unlabelled: bool = False
    """Whether batches include rows without a class, whose labels are all 0. The data may then have no labels at all."""
    semi_supervised: bool = False
    """Whether a method that uses unlabelled rows still needs some labelled ones."""
    variant: Callable[[Any], Method | None] = lambda settings: None
    """Gives another model to build in this one's place, for settings that ask for one."""

    @property
    def needs_labels(self) -> bool:
        return self.semi_supervised or not self.uses_unlabelled

    def chosen_by(self, settings: Settings) -> Method:
        """This method, or the variant of it that the settings ask for."""
        return self.variant(settings) or self

    def configure(self, recipe: str, overrides: Mapping[str, Any]) -> Settings:
        """Checks and combines a user's settings. Those that follow the data are still open in the result.

        Args:
            recipe: "default" or "paper".
            overrides: Settings that win over the recipe's. Values may be text.
        """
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
    """A module for each modality, under the modality's name."""
    return nn.ModuleDict({modality: build(modality) for modality in MODALITIES})
