"""What the image encoders and the text encoders share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from csan_dist.encoders.engines import Engine, Inputs
from csan_dist.encoders.model_files import locate_model
from csan_dist.encoders.pretrained.layers import load_layer
from csan_dist.encoders.pretrained.pooling import pool
from csan_dist.encoders.pretrained.sentence_files import SentenceSettings, read_sentence_settings
from csan_dist.encoders.pretrained.tokens import POOLING_MASK
from csan_dist.encoders.pretrained.torch_engine import TorchEngine
from csan_dist.encoders.pretrained.tower import Tower, loading
from data_loaders.common.errors import UserError


class PretrainedEncoder(torch.nn.Module, ABC):
    """A pretrained model as a module: `prepare` makes inputs, `forward` makes unit vectors, and `encode` does both.

    It starts frozen and in evaluation mode. To train it, call `requires_grad_()` and `train()`.

    A stored record is followed to the letter, and a step that it does not name is left out, because that is how its
    features were made. A new record names a step only if the model needs it. So a model that needs none of the steps
    that later versions add keeps an equal record, and its old and new datasets stay interchangeable.

    Args:
        record: A stored record, or a new one with just a `name` and a `modality`.
        device: Where it computes.

    Attributes:
        record: The given record, with every choice settled.
        precision: Always "float32", the reference.
        folder: The model's files.
        tower: The transformers model.
        layers: What is applied to the pooled vector.
    """

    precision = "float32"

    def __init__(self, record: Mapping[str, Any], device: torch.device) -> None:
        super().__init__()
        folder, name, revision = locate_model(record["name"], record.get("revision"))
        self.folder = folder
        self.record: dict[str, Any] = {**record, "name": name, "revision": revision}
        is_stored = "revision" in record and "pooling" in record
        settings = None if is_stored else read_sentence_settings(folder, name)
        self.tower = Tower(folder, name, record["modality"])
        with loading(name):
            self._load_preprocessor(folder)
            if settings:
                self._settle(settings)
            self.layers = torch.nn.Sequential(*(load_layer(folder, layer) for layer in self.record.get("layers", [])))
        self.requires_grad_(False).eval().to(device)

    @abstractmethod
    def prepare(self, items: Sequence[Any]) -> Inputs:
        """Makes one batch of inputs for `forward`, on the CPU.

        Args:
            items: Texts; or images, as paths, bytes or PIL images.
        """

    def forward(self, inputs: Inputs) -> torch.Tensor:
        """Encodes one batch, differentiably.

        Args:
            inputs: What `prepare` made, on any device.

        Returns:
            Vectors of unit length, of shape (items, width), on this module's device.
        """
        return torch.nn.functional.normalize(self.unscaled(inputs))

    def unscaled(self, inputs: Inputs) -> torch.Tensor:
        """Like `forward`, before the vectors are scaled to unit length."""
        on_device = {name: value.to(self.device) for name, value in inputs.items()}
        mask = on_device.pop(POOLING_MASK, on_device.get("attention_mask"))
        return self.layers(pool(self.tower(**on_device), mask, self.record["pooling"]))

    def encode(self, items: Iterable[Any], engine: Engine | None = None) -> np.ndarray:
        """Encodes any number of items, in batches, without gradients or dropout.

        Args:
            items: Texts; or images, as paths, bytes or PIL images.
            engine: What runs the model. By default this module does, in float32.

        Returns:
            A float32 row of unit length for each. It is zero for a text whose words are all unknown tokens.
        """
        return self._encode(items, engine or TorchEngine(self))

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    @abstractmethod
    def _encode(self, items: Iterable[Any], engine: Engine) -> np.ndarray:
        """Forms batches of this modality, and hands them to the engine."""

    @abstractmethod
    def _load_preprocessor(self, folder: Path) -> None:
        """Loads the tokenizer or the image processor."""

    @abstractmethod
    def _choices(self, settings: SentenceSettings) -> dict[str, Any]:
        """The entries of a new record that say how this modality is prepared and pooled."""

    def _settle(self, settings: SentenceSettings) -> None:
        choices = self._choices(settings)
        if settings.pooling not in (None, choices["pooling"]):
            raise UserError(
                f"The encoder {self.record['name']} has a Pooling module, which csan-dist can run only after a "
                "text-only model."
            )
        if settings.layers:
            choices["layers"] = settings.layers
        for key, value in choices.items():
            self.record.setdefault(key, value)
