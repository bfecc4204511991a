"""Small pieces of maths that several methods use."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def drop(x: Tensor, share: float) -> Tensor:
    """Dropout."""
    return x * torch.rand_like(x).ge_(share).div_(1 - share) if share else x


def drop_features(x: Tensor, share: float) -> Tensor:
    """Milder dropout for a network's input. Narrow features have no redundancy to spare."""
    return drop(x, share * 2 / 3 * min(1, x.shape[1] / 128))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """For each row, with a multi-label row's weight spread over its classes. Leading dimensions broadcast."""
    return -(logits.log_softmax(dim=-1) * F.normalize(labels, p=1, dim=-1)).sum(dim=-1)


def shares_class(labels: Tensor) -> Tensor:
    """1 for each two rows with a class in common, else 0."""
    return (labels @ labels.T).clamp_max_(1)


def gram(rows: Tensor) -> Tensor:
    """rows.T @ rows, with the blocks below the diagonal mirrored rather than computed."""
    if rows.shape[1] <= 512:
        return rows.T @ rows
    left, right = rows.tensor_split(2, dim=1)
    corner = left.T @ right
    return torch.cat([torch.cat([gram(left), corner], dim=1), torch.cat([corner.T, gram(right)], dim=1)])


class Linear(nn.Linear):
    """The same layer. For few rows and a large weight, MKL is a fifth faster with the weight on the left."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda or self.weight.numel() < 2**22 or x.shape[:-1].numel() > 256:
            return super().forward(x)
        columns = torch.addmm(self.bias[:, None], self.weight, x.flatten(0, -2).T)
        return columns.T.contiguous().unflatten(0, x.shape[:-1])


class Perceptron(nn.Module):
    """Two layers, with dropout before each while training."""

    def __init__(self, dim: int, hidden: int, out: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(dim, hidden), nn.Linear(hidden, out)
        self._dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        share = self._dropout * self.training
        return self.second(drop(self.first(drop_features(x, share)).relu_(), share))
