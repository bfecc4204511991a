"""A checkpoint is one safetensors file, so it appears whole or not at all."""

import json
import logging
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from csan_dist.models.migration import chain_weights_from_format_1
from csan_dist.training.records import Epoch
from data_loaders.common.storage import Location, check_format

logger = logging.getLogger(__name__)

FORMAT = 2
KEPT = 2
"""If the newest turns out to be damaged, there is one more."""
_HEADER = "header"
_SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on."""

    tensors: Mapping[str, Tensor]
    """The trainer's state, and the best chain's under `best.`."""
    latest: Epoch
    """The epoch after which it was taken."""
    best: Epoch
    """The best epoch up to then."""

    def part(self, name: str) -> dict[str, Tensor]:
        """The tensors under `name.`, without that prefix."""
        return _under(self.tensors, f"{name}.")

    def save(self, folder: Location) -> None:
        """Write this one, then drop all but the newest few."""
        header = {
            "kind": "checkpoint",
            "format": FORMAT,
            "latest": self.latest.model_dump(),
            "best": self.best.model_dump(),
            "crc32": _checksum(self.tensors),
        }
        as_tensor = torch.frombuffer(bytearray(json.dumps(header).encode()), dtype=torch.uint8)
        name = f"{self.latest.epoch:06d}{_SUFFIX}"
        (folder / name).write(safetensors.torch.save({**self.tensors, _HEADER: as_tensor}), durable=True)
        names = folder.names()
        kept = [other for other in names if other.endswith(_SUFFIX) and other <= name][-KEPT:]
        for other in set(names) - set(kept):
            (folder / other).delete()


def newest_checkpoint(folder: Location) -> Checkpoint | None:
    """The newest one that reads back whole."""
    for name in reversed([name for name in folder.names() if name.endswith(_SUFFIX)]):
        try:
            tensors = safetensors.torch.load((folder / name).read())
            header = json.loads(tensors.pop(_HEADER).numpy().tobytes())
            check_format(header, "checkpoint", FORMAT, folder / name)
            if header["crc32"] == _checksum(tensors):
                tensors = _from_format_1(tensors) if header["format"] == 1 else tensors
                return Checkpoint(tensors, Epoch.model_validate(header["latest"]), Epoch.model_validate(header["best"]))
        except (SafetensorError, ValueError, KeyError):
            pass
        logger.warning("The checkpoint %s is damaged, and is passed over.", folder / name)
    return None


def _from_format_1(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """CSAN's decoders were called `scaling`. The trainer's copies of the scalers and the head are now passed over."""
    renamed = {name.replace("objective.scaling.", "objective.decoders."): tensor for name, tensor in tensors.items()}
    return renamed | {f"best.{name}": t for name, t in chain_weights_from_format_1(_under(tensors, "best.")).items()}


def _under(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().data, checksum)
    return checksum
