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

from csan_dist.tracking.records import Epoch
from data_loaders.common.storage import Location, check_format

logger = logging.getLogger(__name__)

FORMAT = 1
KEPT = 2
_HEADER = "header"
_SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Checkpoint:
    tensors: Mapping[str, Tensor]
    latest: Epoch
    best: Epoch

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
                return Checkpoint(tensors, Epoch.model_validate(header["latest"]), Epoch.model_validate(header["best"]))
        except (SafetensorError, ValueError, KeyError):
            pass
        logger.warning("The checkpoint %s is damaged, and is passed over.", folder / name)
    return None


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().data, checksum)
    return checksum
