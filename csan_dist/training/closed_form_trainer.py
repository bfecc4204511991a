"""Fits a closed-form method: each epoch sums its statistics over the rows of all workers, and solves."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from csan_dist.methods.base import Solver
from csan_dist.methods.settings import ClosedFormSettings
from csan_dist.training.data import WorkerData
from csan_dist.training.errors import Diverged
from data_loaders.batching.batches import Batch
from data_loaders.batching.plan import Step

_ROWS_AT_ONCE = 2048
"""Each worker's float32 sums over this many rows lose little before they are added up in float64."""


class ClosedFormTrainer:
    """Runs a `Solver` on this worker's `data`, with the same interface as `GradientTrainer`."""

    def __init__(self, solver: Solver, settings: ClosedFormSettings, data: WorkerData) -> None:
        self.epochs = self.patience = settings.epochs
        self.embedder = solver.embedder
        self._solver, self._data = solver.to(data.group.device), data
        self._moments: dict[str, Tensor] = {}

    @property
    def is_settled(self) -> bool:
        return bool(self._solver.settled)

    def state(self) -> dict[str, Tensor]:
        return {f"solver.{name}": tensor for name, tensor in self._solver.state_dict().items()}

    @torch.no_grad()
    def run_epoch(self, epoch: int) -> dict[str, float]:
        group, data = self._data.group, self._data
        steps = data.plan.epoch(0, 0, _ROWS_AT_ONCE * group.size)
        if not self._moments:
            self._moments = self._summed(self._solver.moments, steps)
        try:
            terms = self._solver.solve(self._moments | self._summed(self._solver.statistics, steps), epoch)
        except torch.linalg.LinAlgError:
            raise Diverged(
                "The method's linear system is singular or not finite. Raise ridge, or use scaling=auto."
            ) from None
        # Decompositions may differ in sign from machine to machine.
        group.broadcast(self._solver.state_dict().values())
        if bad := [name for name, value in terms.items() if not math.isfinite(value)]:
            raise Diverged(f"The term {bad[0]} is not finite in epoch {epoch}. Use scaling=auto.")
        return terms

    def _summed(self, measure: Callable[[Batch], dict[str, Tensor]], steps: list[Step]) -> dict[str, Tensor]:
        sums: dict[str, Tensor] = {}
        for batch in self._data.shard.batches(steps):
            if not (values := measure(batch)):
                break
            for name, value in values.items():
                sums[name] = sums[name].add_(value) if name in sums else value.double().contiguous()
        return {name: self._data.group.sum(total) for name, total in sums.items()}
