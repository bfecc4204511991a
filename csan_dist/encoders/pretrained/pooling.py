"""Turns a model's output for each token or patch into one vector for each item."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def pool(output: Any, mask: Tensor | None, pooling: str | list[str]) -> Tensor:
    """One vector for each item of a batch.

    Args:
        output: A transformers model's output.
        mask: 1 for each token that counts, and 0 for the others, of shape (items, tokens). Images have none.
        pooling: A key of `_OVER_TOKENS`, or a list of them, whose vectors are joined end to end. Or "model" for the
            model's own vector: a dual encoder's embedding, or a vision model's pooled output.

    Returns:
        The vectors, of shape (items, width).
    """
    if isinstance(pooling, list):
        return torch.cat([pool(output, mask, one) for one in pooling], dim=1)
    if pooling == "model" and getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    states = output.last_hidden_state
    if states.ndim == 4:  # A convolutional network's (items, channels, height, width).
        return states.mean(dim=(2, 3))
    if pooling == "model" or mask is None:
        return states[:, 0]
    return _OVER_TOKENS[pooling](states, mask)


def _positions(mask: Tensor) -> Tensor:
    """Each counted token's position, from 1, and 0 for the others."""
    return mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)


def _token_at(states: Tensor, positions: Tensor) -> Tensor:
    return states[torch.arange(len(states), device=states.device), positions]


def _sum(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights[..., None]).sum(dim=1)


def _total(weights: Tensor) -> Tensor:
    return weights.sum(dim=1, keepdim=True).clamp(min=1)


def _max(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(dim=1)


_OVER_TOKENS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "first": lambda states, mask: _token_at(states, mask.argmax(dim=1)),
    "last": lambda states, mask: _token_at(states, _positions(mask).argmax(dim=1)),
    "max": _max,
    "mean": lambda states, mask: _sum(states, mask) / _total(mask),
    "sum_over_sqrt_length": lambda states, mask: _sum(states, mask) / _total(mask).sqrt(),
    "mean_weighted_by_position": lambda states, mask: _sum(states, _positions(mask)) / _total(_positions(mask)),
}
