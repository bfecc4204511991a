"""What each part of the GPU benchmark reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """One row of the table."""

    name: str
    """What was measured, with its size."""
    plain_seconds: float
    """What plain eager PyTorch takes in float32, on the same device."""
    seconds: float
    """What this project takes."""
    difference: str
    """How far its output is from plain PyTorch's on the CPU."""
    agrees: bool
    """Whether rounding explains that."""
