"""Small layers and losses that several methods use."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_INPUT_DROPOUT_FACTOR = 2 / 3
"""An input loses this much of the share that hidden units lose."""
_REDUNDANT_WIDTH = 128
"""Narrower inputs have less redundancy to spare, and their dropout shrinks in proportion."""
_WIDEST_PLAIN_GRAM = 512
"""Up to this width, one plain product is quicker than three smaller ones."""


def input_dropout(x: Tensor, share: float) -> Tensor:
    """Milder dropout for the input of a network whose hidden units have dropout of this `share`."""
    return F.dropout(x, share * _INPUT_DROPOUT_FACTOR * min(1, x.shape[1] / _REDUNDANT_WIDTH))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's loss, with a multi-label row's weight spread over its classes. Leading dimensions broadcast."""
    return -(logits.log_softmax(dim=-1) * F.normalize(labels, p=1, dim=-1)).sum(dim=-1)


def shares_class(labels: Tensor) -> Tensor:
    """A square matrix that holds 1 for each two rows of multi-hot `labels` with a class in common, and else 0."""
    return (labels @ labels.T).clamp_max_(1)


def gram(rows: Tensor) -> Tensor:
    """rows.T @ rows, with the blocks below the diagonal mirrored rather than computed."""
    if rows.shape[1] <= _WIDEST_PLAIN_GRAM:
        return rows.T @ rows
    left, right = rows.tensor_split(2, dim=1)
    corner = left.T @ right
    return torch.cat([torch.cat([gram(left), corner], dim=1), torch.cat([corner.T, gram(right)], dim=1)])


class Perceptron(nn.Module):
    """Two layers with a ReLU between them, and with dropout before each while training.

    Args:
        dim: The input's width.
        hidden: The first layer's.
        out: The second layer's.
        dropout: The share of hidden units that are dropped.
    """

    def __init__(self, dim: int, hidden: int, out: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(dim, hidden), nn.Linear(hidden, out)
        self._dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        share = self._dropout * self.training
        return self.second(F.dropout(self.first(input_dropout(x, share)).relu_(), share))
