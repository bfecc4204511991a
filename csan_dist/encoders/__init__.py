"""Pretrained image and text encoders, for `extract` and for raw queries.

An encoder's record is plain JSON. It goes into a dataset's manifest, and is all that is needed to encode a query alike.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from data_loaders.common.errors import needs_extra

if TYPE_CHECKING:
    import numpy as np

DEFAULT_ENCODER = "google/siglip-base-patch16-224"
BAG_OF_WORDS = "bag-of-words"


class Encoder(Protocol):
    record: dict[str, Any]

    def encode(self, items: Sequence[Any]) -> "np.ndarray":
        """A float32 row of unit length for each image path or text; a zero row for a text with no known word."""


def load_encoder(record: Mapping[str, Any]) -> Encoder:
    """The encoder that `manifest.encoders[modality]` describes. What a record leaves open is settled on loading."""
    if record["name"] == BAG_OF_WORDS:
        from csan_dist.encoders.bag_of_words import BagOfWords

        return BagOfWords(record["vocabulary"])
    with needs_extra("extract"):
        from csan_dist.encoders.pretrained import ImageEncoder, TextEncoder
    return ImageEncoder(record) if record["modality"] == "image" else TextEncoder(record)
