"""The workers that train together, and the few ways in which they exchange rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Result = TypeVar("Result")


@dataclass(frozen=True)
class WorkerGroup:
    """One worker's view of the workers of a run. Each exchange must be called by all of them, in the same order."""

    device: torch.device
    """Where this worker computes."""
    rank: int = 0
    """This worker's number, from 0."""
    size: int = 1
    """How many workers there are. Above 1, torch's default process group joins them."""

    def from_first(self, compute: Callable[[], Result]) -> Result:
        """Calls the function on the first worker alone, and gives every worker its result."""
        box: list[Any] = [compute() if self.rank == 0 else None]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def gather(self, rows: Tensor, counts: Sequence[int] | None = None) -> Tensor:
        """All workers' rows, in rank order. Knowing each worker's count saves an exchange."""
        if self.size == 1:
            return rows
        if counts is None:
            counts = self.gather(torch.tensor([len(rows)], device=self.device), [1] * self.size).tolist()
        padded = rows.new_zeros(max(1, *counts), *rows.shape[1:])
        padded[: len(rows)] = rows
        parts = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(parts, padded)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def gather_batch(self, rows: Mapping[str, Tensor], counts: Sequence[int]) -> dict[str, Tensor]:
        """The whole batch's tensors as float32, in one exchange. DDP's mean of their gradients is the true one."""
        if self.size == 1:
            return {name: tensor.float() for name, tensor in rows.items()}
        widths = [tensor.shape[1:].numel() for tensor in rows.values()]
        flat = [tensor.float().reshape(len(tensor), width) for tensor, width in zip(rows.values(), widths, strict=True)]
        gathered = _Gather.apply(torch.cat(flat, dim=1), self, counts).split(widths, dim=1)
        whole = {}
        for (name, tensor), columns in zip(rows.items(), gathered, strict=True):
            whole[name] = (columns if tensor.requires_grad else columns.detach()).reshape(
                len(columns), *tensor.shape[1:]
            )
        return whole

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Gives every worker the first one's values, in place."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def sum(self, tensor: Tensor) -> Tensor:
        """Sums over the workers, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor


class _Gather(torch.autograd.Function):
    """Every worker computes the same loss on the gathered rows, so the backward pass needs no exchange."""

    @staticmethod
    def forward(context: Any, rows: Tensor, group: WorkerGroup, counts: Sequence[int]) -> Tensor:
        start = sum(counts[: group.rank])
        context.own, context.workers = slice(start, start + len(rows)), group.size
        return group.gather(rows, counts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # The true gradient is the sum of the workers' parts, and DDP takes their mean.
        return gradient[context.own] * context.workers, None, None
