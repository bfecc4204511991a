"""A modality discriminator whose two sides of the game share one forward and one backward pass."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Discriminator(nn.Module):
    """Tells images from texts: one hidden layer of width `hidden` on y of width `width`, and an output for each."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, hidden)
        self.output = nn.Linear(hidden, 2)

    def forward(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """D(y) twice: a loss on the first trains only the generators, and one on the second only D.

        That is a generator step followed by a discriminator step on the same y, at three products in place of five.
        """
        hidden = self.hidden(y.detach())
        to_generators = _InputGradientOnly.apply(y, self.hidden.weight.detach(), hidden.detach())
        fooling = F.linear(to_generators.relu(), self.output.weight.detach(), self.output.bias.detach())
        return fooling, self.output(hidden.relu())

    def game(self, y: Tensor) -> dict[str, Tensor]:
        """The modality cross-entropy of each pair in y (images stacked on texts), once for each side to train on."""
        errors = [-logits.log_softmax(dim=2).diagonal(dim1=0, dim2=2).mean(dim=1) for logits in self(y)]
        return dict(zip(("adversarial", "discriminator"), errors, strict=True))


class _InputGradientOnly(torch.autograd.Function):
    """Passes on a linear layer's output, already computed, and gives the gradient to the layer's input alone."""

    @staticmethod
    def forward(context: Any, layer_input: Tensor, weight: Tensor, layer_output: Tensor) -> Tensor:
        context.save_for_backward(weight)
        return layer_output.view_as(layer_output)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = context.saved_tensors
        return gradient @ weight.to(gradient.dtype), None, None
