"""Fused AdamW with its schedule and the running average of the weights."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_WARM_UP_STEPS = 10


class Adam:
    """torch's kernel without `torch.optim.Optimizer`, whose first use imports the compiler for seconds."""

    def __init__(self, parameters: Iterable[nn.Parameter], betas: tuple[float, float], weight_decay: float) -> None:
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


@torch.no_grad()
def update_average(average: nn.Module, live: nn.Module, weight: float) -> None:
    torch._foreach_lerp_(list(average.parameters()), list(live.parameters()), weight)
