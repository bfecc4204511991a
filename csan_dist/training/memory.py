"""How much memory a run has used, and what to say when it cannot have enough."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from csan_dist.methods.base import Objective, Solver
from csan_dist.methods.settings import Shape
from csan_dist.training.errors import OutOfMemory

_COPIES_OF_A_WEIGHT = 4
"""The weight, its gradient, and Adam's two running means."""
_ADVICE = "Lower hidden or batch_size, or use narrower features."


def peak_bytes(device: torch.device) -> int:
    """The most memory that this process has held: on its GPU if it has one."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource  # Windows has no such module.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def refuse_oversize(objective: Objective | Solver, shape: Shape, device: torch.device) -> None:
    """Refuses a model whose weights, gradients and optimiser state alone exceed the device's memory.

    Linux would grant the memory, and kill the process once it is used.
    """
    if isinstance(objective, Solver):
        # Each modality needs its matrix of sums of products, and that matrix's factor.
        needed = 2 * torch.float64.itemsize * sum(dim**2 for dim in shape.dims.values())
    else:
        needed = sum(p.nbytes * (_COPIES_OF_A_WEIGHT if p.requires_grad else 1) for p in objective.parameters())
    memory = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    if needed > memory:
        raise OutOfMemory(f"The model needs over {needed / 1e9:,.0f} GB, and there are {memory / 1e9:,.0f}. {_ADVICE}")


@contextmanager
def naming_exhaustion() -> Iterator[None]:
    """Turns running out of memory into a `UserError`, so that nothing restarts the run only to run out again."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise OutOfMemory(f"Training ran out of memory. {_ADVICE}") from None
        raise
