"""Chooses the device on which this process computes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from data_loaders.common.errors import UserError

if TYPE_CHECKING:
    import torch

Device = Literal["auto", "cpu", "gpu"]
"""What `--device` takes."""


def local_device(device: Device = "auto") -> torch.device:
    """The torch device for work in this process.

    Args:
        device: "auto" takes a GPU if torch can use one, "gpu" insists on one, and "cpu" never touches one.
    """
    import torch  # Not at the top: the command line imports this module for `Device`.

    if device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if device == "gpu":
        raise UserError(f"--device gpu was asked for, but torch {torch.__version__} finds no CUDA GPU on this machine.")
    return torch.device("cpu")
