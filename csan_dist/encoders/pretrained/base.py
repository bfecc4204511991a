"""What the image encoders and the text encoders share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from csan_dist.encoders.model_files import locate_model
from csan_dist.encoders.pretrained.layers import load_layer
from csan_dist.encoders.pretrained.pooling import pool
from csan_dist.encoders.pretrained.sentence_files import SentenceSettings, read_sentence_settings
from csan_dist.encoders.pretrained.tower import Tower, loading
from csan_dist.encoders.vectors import unit_rows
from data_loaders.common.errors import UserError

Inputs = Mapping[str, torch.Tensor]
"""A batch as tensors, which `prepare` makes and `forward` takes."""

BATCH_ROWS = {"cpu": 16, "cuda": 64}
"""The items that `encode` takes at once. A GPU needs more of them than a CPU to be kept busy."""
POOLING_MASK = "pooling_mask"
"""The input that says which tokens are pooled, where those are not all that the model attends to."""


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
        tower: The transformers model.
        layers: What is applied to the pooled vector.
    """

    def __init__(self, record: Mapping[str, Any], device: torch.device) -> None:
        super().__init__()
        folder, name, revision = locate_model(record["name"], record.get("revision"))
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
        return torch.nn.functional.normalize(self._unscaled(inputs))

    @abstractmethod
    def encode(self, items: Sequence[Any]) -> np.ndarray:
        """Encodes any number of items, in batches, without gradients or dropout.

        Args:
            items: Texts; or images, as paths, bytes or PIL images.

        Returns:
            A float32 row of unit length for each. It is zero for a text whose words are all unknown tokens.
        """

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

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

    def _unscaled(self, inputs: Inputs) -> torch.Tensor:
        on_device = {name: value.to(self.device) for name, value in inputs.items()}
        mask = on_device.pop(POOLING_MASK, on_device.get("attention_mask"))
        return self.layers(pool(self.tower(**on_device), mask, self.record["pooling"]))

    @torch.no_grad()
    def _encode_batches(self, batches: Iterable[Inputs]) -> np.ndarray:
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            # Scaled by NumPy and not by `forward`, which rounds differently: fingerprints depend on the last bit.
            return np.concatenate([unit_rows(self._unscaled(batch).cpu().numpy()) for batch in batches])
        finally:
            for module, was_training in modes.items():
                module.training = was_training
