"""Keeps converted models on this machine. Any entry may be deleted: it is made again when it is needed."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
from filelock import BaseFileLock, FileLock

from csan_dist.encoders.fast.processor import weight_bits

logger = logging.getLogger(__name__)

# Raise this when a change to the conversion makes the stored models unfit.
_VERSION = 2
# These entries of a record describe a dataset, and not how the model runs.
_NOT_OF_THE_MODEL = ("dim", "captions")


@dataclass(frozen=True)
class Conversion:
    """The folder of one encoder's conversion. It appears whole, with either a model or a refusal."""

    folder: Path
    """Where it is."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Conversion":
        """The entry of an encoder, which may not exist yet.

        Args:
            record: The encoder's settled record. Its revision identifies the weights. Machines that share a cache
                share the entry if their processors take the same weights.
        """
        described = {key: value for key, value in record.items() if key not in _NOT_OF_THE_MODEL}
        key = hashlib.sha256(json.dumps([_VERSION, weight_bits(), described], sort_keys=True).encode()).hexdigest()
        root = Path(os.environ.get("CSAN_CACHE") or platformdirs.user_cache_dir("csan-dist")).expanduser()
        return cls(root / "encoders" / key)

    def discard(self, cause: Exception) -> None:
        """Removes an entry that cannot be loaded, so that it is made anew.

        Args:
            cause: What loading it raised.
        """
        logger.warning("Removing the converted encoder in %s, which cannot be loaded: %s", self.folder, cause)
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def lock(self) -> BaseFileLock:
        """Held by the process that converts, so that the workers of one machine do not all do it."""
        return FileLock(self.folder.with_suffix(".lock"))

    @property
    def model(self) -> Path:
        """The int8 model."""
        return self.folder / "model.onnx"

    @property
    def tokenizer(self) -> Path:
        """A text model's tokenizer. It is there only if the model was found fit to encode queries unchecked."""
        return self.folder / "tokenizer.json"

    @property
    def refusal(self) -> Path:
        """Why the encoder cannot be converted, so that no later job tries again."""
        return self.folder / "refusal.txt"
