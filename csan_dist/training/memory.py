"""How much memory a run has used, and what to say when it cannot have enough."""

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from csan_dist.methods.base import Objective, Solver
from csan_dist.methods.settings import Shape
from csan_dist.training.gradient_trainer import Diverged

_ADVICE = "Lower hidden or batch_size, or use narrower features."


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def refuse_oversize(objective: Objective | Solver, shape: Shape, device: torch.device) -> None:
    """By the least that it takes. Linux would grant the memory, and kill the process once it is used."""
    if isinstance(objective, Solver):
        needed = 2 * 8 * sum(dim**2 for dim in shape.dims.values())  # The sums of products, and their factors.
    else:
        needed = 4 * sum(parameter.nbytes for parameter in objective.parameters())  # With gradients and Adam's state.
    memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if needed > memory:
        raise Diverged(f"The model needs over {needed / 1e9:,.0f} GB, and there are {memory / 1e9:,.0f}. {_ADVICE}")


@contextmanager
def naming_exhaustion() -> Iterator[None]:
    """A restart would only run out again."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise Diverged(f"Training ran out of memory. {_ADVICE}") from None
        raise
