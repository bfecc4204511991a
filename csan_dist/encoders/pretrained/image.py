"""A pretrained encoder of images."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from csan_dist.encoders.images import Picture, read_image
from csan_dist.encoders.pretrained.base import BATCH_ROWS, Inputs, PretrainedEncoder
from csan_dist.encoders.pretrained.sentence_files import SentenceSettings
from data_loaders.common.errors import UserError

# A processor that scales the shorter side to a fixed length would blow a thin image up to gigabytes, and then keep only
# its middle. Such an image is first cut to this ratio of its sides, which is beyond any panorama's.
MAX_ASPECT_RATIO = 20


class ImageEncoder(PretrainedEncoder):
    """A vision model, or the image tower of a dual encoder. Its items are paths, bytes or PIL images."""

    def prepare(self, items: Sequence[Picture]) -> Inputs:
        """See `PretrainedEncoder.prepare`."""
        images = [self._prepare_one(picture) for picture in items]
        if len(set(map(_size, images))) > 1:
            raise UserError(f"The encoder {self.record['name']} leaves images in sizes that cannot share a batch.")
        return _joined(images)

    def encode(self, items: Sequence[Picture]) -> np.ndarray:
        """See `PretrainedEncoder.encode`."""
        # Later images are decoded while the model works on earlier ones.
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return self._encode_batches(self._batches(threads.map(self._prepare_one, items)))

    def _load_preprocessor(self, folder: Path) -> None:
        # Pillow is used even where torchvision is installed, because the two resize differently.
        self._processor = transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False
        )
        if hasattr(self.tower.config, "mask_ratio"):
            self.tower.config.mask_ratio = 0.0  # A masked autoencoder would hide random patches.

    def _choices(self, settings: SentenceSettings) -> dict[str, Any]:
        return {"pooling": "model" if self.tower.has_trained_pooler else "first"}

    def _prepare_one(self, picture: Picture) -> Inputs:
        image, size = read_image(picture), getattr(self._processor, "size", None) or {}
        if size.get("shortest_edge") and not size.get("longest_edge"):
            left, top = (max(0, side - MAX_ASPECT_RATIO * min(image.size)) // 2 for side in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        return self._processor(images=image, return_tensors="pt")

    def _batches(self, images: Iterable[Inputs]) -> Iterator[Inputs]:
        """Some processors keep an image's proportions, so only neighbours of one size share a batch."""
        for _, same_size in itertools.groupby(images, key=_size):
            while batch := list(itertools.islice(same_size, BATCH_ROWS[self.device.type])):
                yield _joined(batch)


def _size(image: Inputs) -> torch.Size:
    return image["pixel_values"].shape


def _joined(images: list[Inputs]) -> Inputs:
    return {name: torch.cat([image[name] for image in images]) for name in images[0]}
