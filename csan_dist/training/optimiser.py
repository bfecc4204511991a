"""Fused AdamW, and its schedule."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

_WARM_UP_STEPS = 10
"""Adam's first steps rest on few gradients, and at the full rate they would undo a good start."""


class AdamW:
    """torch's own update, through its functional interface.

    Making a `torch.optim.AdamW` imports torch's compiler, which takes over a tenth of a default run on small data.

    Args:
        parameters: Those to train.
        betas: The decay of the gradients' running mean, and of their running square.
        weight_decay: Decoupled from the gradients.
    """

    def __init__(self, parameters: Iterable[Tensor], betas: tuple[float, float], weight_decay: float) -> None:
        self._parameters: list[Tensor] = list(parameters)
        self._betas, self._weight_decay = betas, weight_decay
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._steps = [parameter.new_zeros(()) for parameter in self._parameters]

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        lists = {"mean": self._means, "square": self._squares, "step": self._steps}
        return {f"{name}.{place}": tensor for name, tensors in lists.items() for place, tensor in enumerate(tensors)}

    @torch.no_grad()
    def step(self, lr: float | Tensor) -> None:
        """Updates each parameter that has a gradient, at this learning rate."""
        states = zip(self._parameters, self._means, self._squares, self._steps, strict=True)
        used = [(parameter, parameter.grad, *state) for parameter, *state in states if parameter.grad is not None]
        parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        adam(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=lr,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )


def trapezoid(step: int, steps: int) -> float:
    """The share of the peak rate at a step, counted from 0."""
    return min(1, (step + 1) / _WARM_UP_STEPS) * min(1, 2 * (1 - step / steps))
