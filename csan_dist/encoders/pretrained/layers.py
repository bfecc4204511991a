"""The layers that a sentence-transformers model applies to its pooled vector."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from csan_dist.encoders.model_files import check_unchanged

WEIGHTS = "model.safetensors"


def load_layer(model_folder: Path, layer: Mapping[str, Any]) -> nn.Module:
    """Builds one layer.

    Args:
        model_folder: The model's files.
        layer: An entry of a record's `layers`. It has a `type`, and either the `path` and `checksum` of the folder
            with its weights, or the `width` to which it cuts a vector.
    """
    if layer["type"] == "Normalize":
        return _Normalize()
    if layer["type"] == "Truncate":
        return _Truncate(layer["width"])
    folder = model_folder / layer["path"]
    check_unchanged(folder, layer["checksum"])
    with torch.device("meta"):  # No random numbers are drawn for weights that are about to be replaced.
        module = WITH_WEIGHTS[layer["type"]](json.loads((folder / "config.json").read_bytes()))
    module.load_state_dict(load_file(folder / WEIGHTS), assign=True)
    return module.float()


def _dense(config: Mapping[str, Any]) -> nn.Module:
    name = config.get("activation_function", "torch.nn.Tanh")
    activation = getattr(nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
    if not (isinstance(activation, type) and issubclass(activation, nn.Module)):
        raise ValueError(f"its Dense layer has the activation {name}, which is not one of torch's modules")
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    return _in_order(linear=linear, activation_function=activation())


def _in_order(**parts: nn.Module) -> nn.Module:
    """The parts, under the names that their weights have in the file."""
    chain = nn.Sequential()
    for name, part in parts.items():
        chain.add_module(name, part)
    return chain


WITH_WEIGHTS: dict[str, Callable[[Mapping[str, Any]], nn.Module]] = {
    "Dense": _dense,
    "LayerNorm": lambda config: _in_order(norm=nn.LayerNorm(config["dimension"])),
}
"""The types of layer that have weights, and how each is built from its config.json."""


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors)


class _Truncate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors[:, : self._width]
