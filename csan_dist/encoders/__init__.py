"""Pretrained image and text encoders, for `extract` and for raw queries.

An encoder's record is plain JSON. It goes into a dataset's manifest, and is all that is needed to encode a query alike.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from csan_dist.runtime.devices import local_device
from data_loaders.common.errors import needs_extra

if TYPE_CHECKING:
    import numpy as np
    import torch

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"
BAG_OF_WORDS = "bag-of-words"

Precision = Literal["auto", "float32"]
"""What `--precision` takes."""


class Encoder(Protocol):
    """What every encoder can do. In float32 the pretrained ones are also torch modules: see `PretrainedEncoder`."""

    record: dict[str, Any]
    """All that `load_encoder` needs to load the same encoder again."""

    @property
    def precision(self) -> str:
        """What its vectors so far were computed in: "float32", "bfloat16" or "int8"."""

    def encode(self, items: Iterable[Any]) -> "np.ndarray":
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


def load_encoder(
    record: Mapping[str, Any],
    device: "torch.device | None" = None,
    *,
    precision: Precision = "float32",
    job_size: int | None = None,
) -> Encoder:
    """Loads the encoder that a record describes.

    Args:
        record: An entry of a manifest's `encoders`, or just a `name` and a `modality`.
        device: Where a pretrained encoder computes. By default a GPU if torch can use one, and otherwise the CPU.
        precision: "float32" gives the reference, a torch module that can be trained. "auto" gives the fast path.
        job_size: For "auto", how many items will be encoded in all. By default it is set up for queries.

    Returns:
        The encoder. Its `record` also holds every choice that the given record left open.
    """
    if record["name"] == BAG_OF_WORDS:
        from csan_dist.encoders.bag_of_words import BagOfWords

        return BagOfWords(record["vocabulary"], splits_unspaced=record.get("splits_unspaced", False))
    device = device or local_device("auto")
    with needs_extra("extract"):
        from csan_dist.encoders.fast.queries import cached_query_encoder

        if (precision, job_size, device.type) == ("auto", None, "cpu") and (cached := cached_query_encoder(record)):
            return cached
        from csan_dist.encoders.fast.encoder import FastEncoder
        from csan_dist.encoders.pretrained import ImageEncoder, TextEncoder
    reference = (ImageEncoder if record["modality"] == "image" else TextEncoder)(record, device)
    return reference if precision == "float32" else FastEncoder(reference, job_size)


def pinned_record(name: str, modality: str) -> dict[str, Any]:
    """A new record that names exactly which files it means. They are downloaded if need be, but not loaded.

    Args:
        name: A folder, or `owner/model[@revision]` on the Hugging Face Hub.
        modality: "image" or "text".
    """
    with needs_extra("extract"):
        from csan_dist.encoders.model_files import locate_model
    _, name, revision = locate_model(name, None)
    return {"name": name, "modality": modality, "revision": revision}
