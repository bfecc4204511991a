"""Reads the weights of format 1, in which the scalers and the head lay inside the method's module."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from data_loaders.datasets.items import MODALITIES

_HEAD_NAMES = ("closed_forms.", "blend", "closeness")


def chain_weights_from_format_1(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The state of a `Chain` that gives the same vectors. What format 1 lacked is set so that it has no effect."""
    weights = {}
    for name, tensor in stored.items():
        owner = "" if name.startswith("scalers.") else "head." if name.startswith(_HEAD_NAMES) else "embedder."
        weights[owner + name] = tensor
    for modality in MODALITIES:
        if f"scalers.{modality}.mean" in weights:
            weights[f"scalers.{modality}.keeps_length"] = torch.tensor(False)
        if f"{(path := f'head.closed_forms.paths.{modality}')}.dual" in weights:
            weights[f"{path}.radius"] = torch.zeros(())
            rank, classes = weights[f"{path}.axes"].shape[1], weights[f"{path}.dual"].shape[1]
            weights[f"{path}.linear"] = torch.zeros(rank + 1, classes)
    if any(name.startswith("closed_forms.") for name in stored):
        weights["head.blend"] = F.pad(weights["head.blend"], (0, 1))
    return weights
