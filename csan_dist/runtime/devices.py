"""Chooses the device on which this process computes."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Literal

from data_loaders.common.errors import UserError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

Device = Literal["auto", "cpu", "gpu"]
"""What `--device` takes."""


def local_device(device: Device = "auto") -> torch.device:
    """The torch device for work in this process.

    Args:
        device: "auto" takes a GPU if torch can use one, "gpu" insists on one, and "cpu" never touches one.

    Returns:
        The current CUDA device, or the CPU.
    """
    import torch  # Not at the top: the command line imports this module for `Device`.

    if device != "cpu" and can_use_gpu():
        return torch.device("cuda", torch.cuda.current_device())
    if device == "gpu":
        raise UserError(f"--device gpu was asked for, but torch {torch.__version__} finds no CUDA GPU on this machine.")
    return torch.device("cpu")


def announce_local_device(device: Device) -> torch.device:
    """Chooses as `local_device` does, and logs the choice with its reason.

    Args:
        device: What the user asked for.

    Returns:
        The current CUDA device, or the CPU.
    """
    chosen = local_device(device)
    is_gpu = chosen.type == "cuda"
    reason = f"torch finds {'a' if is_gpu else 'no'} CUDA GPU" if device == "auto" else f"--device {device} was given"
    logger.info("Using the %s: %s", "GPU" if is_gpu else "CPU", reason)
    return chosen


def scoring_device(device: Device) -> torch.device:
    """Where a driver scores what its workers trained. It may well have no GPU although they do."""
    return local_device("cpu" if device == "cpu" else "auto")


def can_use_gpu() -> bool:
    """Whether torch can use a GPU here. Ray also counts Apple's GPUs, and those beside a CPU-only torch."""
    import torch

    return torch.cuda.is_available()
