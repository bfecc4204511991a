"""What each modality's graph starts from: pixels, tokens, or features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csan_dist.encoders import BAG_OF_WORDS
from csan_dist.exporting.card import TOKENIZER
from csan_dist.exporting.graphs import Inputs
from csan_dist.models.card import ModelCard
from data_loaders.common.errors import needs_extra
from data_loaders.datasets.items import Modality

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Side:
    """All that differs between the graphs of different encoders."""

    encoder: Callable[[Inputs], Tensor]
    """Turns the graph's inputs into the model's features."""
    example: Inputs
    """A batch to trace."""
    probe: Inputs
    """A batch of another shape, to check the graph with."""
    probe_features: np.ndarray
    """The features of that batch, as the model gets them outside the graph."""
    description: dict[str, Any]
    """The fields of its `Graph` that say how to make the inputs."""
    free_axes: Mapping[int, str] = field(default_factory=lambda: {0: "items"})
    """The name of each axis of the inputs whose length may vary."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The text of each further file that the description names."""


def side_of(card: ModelCard, modality: Modality) -> Side:
    """Loads the modality's encoder in float32, if the model has one."""
    record = card.encoders.get(modality)
    if record is None or record["name"] == BAG_OF_WORDS:
        return _from_features(card.dims[modality], record["vocabulary"] if record else None)
    with needs_extra("extract"):
        return _from_pixels(record) if modality == "image" else _from_tokens(record)


def _from_features(width: int, vocabulary: list[str] | None) -> Side:
    def encoder(inputs: Inputs) -> Tensor:
        return F.normalize(inputs["features"]) if vocabulary else inputs["features"]

    rows = torch.rand(5, width, generator=torch.Generator().manual_seed(0))
    example, probe = {"features": rows[:2]}, {"features": rows[2:]}
    return Side(encoder, example, probe, encoder(probe).numpy(), {"feature_width": width, "vocabulary": vocabulary})


def _from_pixels(record: Mapping[str, Any]) -> Side:
    from csan_dist.encoders.pretrained import ImageEncoder
    from csan_dist.exporting.pixels import pixel_steps, probe_images

    encoder, images = ImageEncoder(record, _CPU), probe_images()
    description, probe = {"pixels": pixel_steps(encoder)}, encoder.prepare(images)
    return Side(encoder, encoder.prepare(images[:2]), probe, encoder(probe).numpy(), description)


def _from_tokens(record: Mapping[str, Any]) -> Side:
    from csan_dist.encoders.pretrained import TextEncoder
    from csan_dist.encoders.pretrained.standalone_tokenizer import PROBE_TEXTS, standalone_tokenizer
    from csan_dist.encoders.pretrained.tokens import POOLING_MASK

    encoder = TextEncoder(record, _CPU)
    example, probe = encoder.prepare(PROBE_TEXTS[:2]), encoder.prepare(PROBE_TEXTS)
    names = [name for name in ("input_ids", "attention_mask") if name in probe]
    module: nn.Module = encoder
    if POOLING_MASK in probe:
        prompt_tokens = int((probe["attention_mask"] - probe[POOLING_MASK])[-1].sum())
        module = _UnpooledPrompt(encoder, POOLING_MASK, prompt_tokens)
    return Side(
        module,
        {name: example[name] for name in names},
        {name: probe[name] for name in names},
        encoder(probe).numpy(),
        {"tokenizer": TOKENIZER, "prompt": record.get("prompt", "")},
        free_axes={0: "items", 1: "tokens"} if record["padding"] == "longest" else {0: "items"},
        files={TOKENIZER: standalone_tokenizer(encoder).to_str()},
    )


class _UnpooledPrompt(nn.Module):
    """Makes the mask that leaves the prompt's tokens out of the pooling, so that the graph's user need not."""

    def __init__(self, encoder: nn.Module, mask_name: str, prompt_tokens: int) -> None:
        super().__init__()
        self.encoder, self._mask_name, self._prompt_tokens = encoder, mask_name, prompt_tokens

    def forward(self, inputs: Inputs) -> Tensor:
        attended = inputs["attention_mask"]
        return self.encoder({**inputs, self._mask_name: attended * (attended.cumsum(dim=1) > self._prompt_tokens)})
