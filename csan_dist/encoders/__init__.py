"""Pretrained image and text encoders, for `extract` and for raw queries.

An encoder's record is plain JSON. It goes into a dataset's manifest, and is all that is needed to encode a query alike.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from csan_dist.runtime.devices import local_device
from data_loaders.common.errors import needs_extra

if TYPE_CHECKING:
    import numpy as np
    import torch

DEFAULT_ENCODER = "google/siglip-base-patch16-224"
BAG_OF_WORDS = "bag-of-words"


class Encoder(Protocol):
    """What every encoder can do. The pretrained ones are also torch modules: see `PretrainedEncoder`."""

    record: dict[str, Any]
    """All that `load_encoder` needs to load the same encoder again."""

    def encode(self, items: Sequence[Any]) -> "np.ndarray":
        """Turns raw items into features.

        Args:
            items: Texts; or images, as paths, bytes or PIL images.

        Returns:
            A float32 row of unit length for each. It is zero for a text that the encoder cannot read at all.
        """


class TextReader(Encoder, Protocol):
    """What an encoder of texts can do besides."""

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        """Finds the texts that `encode` gives a zero row, without encoding them.

        Args:
            texts: The texts.

        Returns:
            For each, whether the encoder knows none of its words.
        """

    def too_long(self, texts: Sequence[str]) -> list[bool]:
        """Finds the texts whose ends `encode` cuts off.

        Args:
            texts: The texts.

        Returns:
            For each, whether it is longer than the encoder takes.
        """


def load_encoder(record: Mapping[str, Any], device: "torch.device | None" = None) -> Encoder:
    """Loads the encoder that a record describes.

    Args:
        record: An entry of a manifest's `encoders`, or just a `name` and a `modality`.
        device: Where a pretrained encoder computes. By default a GPU if torch can use one, and otherwise the CPU.

    Returns:
        The encoder. Its `record` also holds every choice that the given record left open.
    """
    if record["name"] == BAG_OF_WORDS:
        from csan_dist.encoders.bag_of_words import BagOfWords

        return BagOfWords(record["vocabulary"], splits_unspaced=record.get("splits_unspaced", False))
    with needs_extra("extract"):
        from csan_dist.encoders.pretrained import ImageEncoder, TextEncoder
    encoder = ImageEncoder if record["modality"] == "image" else TextEncoder
    return encoder(record, device or local_device("auto"))
