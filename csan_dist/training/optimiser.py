"""Fused AdamW with its schedule and the running average of the weights."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_WARM_UP_SHARE = 0.05


class Adam:
    """torch's kernel without `torch.optim.Optimizer`, whose first use imports the compiler for seconds."""

    def __init__(self, parameters: Iterable[nn.Parameter], momentum: float, weight_decay: float) -> None:
        self._parameters: list[Tensor] = list(parameters)
        self._momentum, self._weight_decay = momentum, weight_decay
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._steps = [parameter.new_zeros(()) for parameter in self._parameters]

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        lists = {"mean": self._means, "square": self._squares, "step": self._steps}
        return {f"{name}.{place}": tensor for name, tensors in lists.items() for place, tensor in enumerate(tensors)}

    @torch.no_grad()
    def step(self, lr: float) -> None:
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        adam(
            self._parameters,
            gradients,
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self._momentum,
            beta2=0.999,
            lr=lr,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )


def cosine_factor(step: int, steps: int) -> float:
    """The share of the peak rate at a step, from 0: a short linear rise, then half a cosine."""
    warm_up = math.ceil(_WARM_UP_SHARE * steps)
    if step < warm_up:
        return (step + 1) / warm_up
    return (1 + math.cos(math.pi * (step + 1 - warm_up) / (steps + 1 - warm_up))) / 2


@torch.no_grad()
def update_average(average: nn.Module, live: nn.Module, step: int, horizon: float) -> None:
    """Fold in the weights after a step, from 0. The horizon grows with the run, so early averages do not lag."""
    weight = 1 / max(1.0, min(horizon, (step + 1) / 4))
    torch._foreach_lerp_(list(average.parameters()), list(live.parameters()), weight)
