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
_EXHAUSTION_MESSAGES = ("can't allocate memory", "out of memory", "_ALLOC_FAILED")
"""What torch says in a plain `RuntimeError` when memory is refused to the host, to CUDA itself, or to cuBLAS."""
_USABLE_SHARE = 0.9
"""The rest of a process's share of a GPU is left for its CUDA context, which torch does not count."""
_ADVICE = "Lower hidden or batch_size, or use narrower features."


def limit_gpu_memory(device: torch.device, share: float) -> int | None:
    """Holds this process to a share of its GPU's memory. Ray only counts shares, and enforces none.

    Args:
        device: Where the process computes.
        share: Its share of the GPU, from 0 to 1.

    Returns:
        The bytes that it may now allocate, or None if nothing was limited.
    """
    if device.type != "cuda" or share == 1:
        return None
    torch.cuda.set_per_process_memory_fraction(_USABLE_SHARE * share, device)
    return int(_USABLE_SHARE * share * torch.cuda.mem_get_info(device)[1])


def forget_peak(device: torch.device) -> None:
    """Starts a GPU's peak afresh, so that a run does not report that of an earlier run in the same process."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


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
        is_named = any(message in str(error) for message in _EXHAUSTION_MESSAGES)
        if is_named or isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise OutOfMemory(f"Training ran out of memory. {_ADVICE}") from None
        raise
