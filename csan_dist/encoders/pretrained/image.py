"""A pretrained encoder of images."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from csan_dist.encoders.engines import Engine, Inputs
from csan_dist.encoders.images import Picture, read_image
from csan_dist.encoders.pretrained.base import PretrainedEncoder
from csan_dist.encoders.pretrained.sentence_files import SentenceSettings
from csan_dist.encoders.threads import map_ahead
from data_loaders.common.errors import UserError

# A processor that scales the shorter side to a fixed length would blow a thin image up to gigabytes, and then keep only
# its middle. Such an image is first cut to this ratio of its sides, which is beyond any panorama's.
MAX_ASPECT_RATIO = 20
# A JPEG is decoded a little larger than the model's input, so that the processor's own filter still does the last step.
# This also covers the processors that scale an image up by 8/7 before they crop it.
_DECODING_MARGIN = 1.25
_BATCHES_AHEAD = 2

_Arrays = Mapping[str, np.ndarray]


class ImageEncoder(PretrainedEncoder):
    """A vision model, or the image tower of a dual encoder. Its items are paths, bytes or PIL images.

    Attributes:
        processor: transformers' image processor.
        decodes_small: Whether a large JPEG is decoded at only the size that the model needs. The fast path sets it.
    """

    decodes_small = False

    def prepare(self, items: Sequence[Picture]) -> Inputs:
        """See `PretrainedEncoder.prepare`."""
        images = [self._prepare_one(picture) for picture in items]
        if len(set(map(_size, images))) > 1:
            raise UserError(f"The encoder {self.record['name']} leaves images in sizes that cannot share a batch.")
        return _joined(images)

    def _encode(self, items: Iterable[Picture], engine: Engine) -> np.ndarray:
        # Later images are decoded while the model works on earlier ones.
        cores = torch.get_num_threads()
        with ThreadPoolExecutor(cores) as threads:
            prepared = map_ahead(threads, self._prepare_one, items, _BATCHES_AHEAD * max(engine.batch_rows, cores))
            return engine.run(_batches(prepared, engine.batch_rows))

    def _load_preprocessor(self, folder: Path) -> None:
        # Pillow is used even where torchvision is installed, because the two resize differently.
        self.processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
        if hasattr(self.tower.config, "mask_ratio"):
            self.tower.config.mask_ratio = 0.0  # A masked autoencoder would hide random patches.

    def _choices(self, settings: SentenceSettings) -> dict[str, Any]:
        return {"pooling": "model" if self.tower.has_trained_pooler else "first"}

    def _prepare_one(self, picture: Picture) -> _Arrays:
        image = read_image(picture, least_side=self._least_side())
        size = getattr(self.processor, "size", None) or {}
        if size.get("shortest_edge") and not size.get("longest_edge"):
            left, top = (max(0, side - MAX_ASPECT_RATIO * min(image.size)) // 2 for side in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        # Not tensors: torch would start threads of its own to copy them, which take the cores from the model.
        return self.processor(images=image, return_tensors="np")

    def _least_side(self) -> int | None:
        """How small a JPEG may be decoded without the processor noticing, if that is known."""
        size = getattr(self.processor, "size", None) or {}
        sides = [size.get(key) or 0 for key in ("height", "width", "shortest_edge", "longest_edge")]
        if not (self.decodes_small and any(sides) and getattr(self.processor, "do_resize", False)):
            return None
        return math.ceil(max(sides) * _DECODING_MARGIN)


def _batches(images: Iterable[_Arrays], rows: int) -> Iterator[Inputs]:
    """Some processors keep an image's proportions, so only neighbours of one size share a batch."""
    for _, same_size in itertools.groupby(images, key=_size):
        while batch := list(itertools.islice(same_size, rows)):
            yield _joined(batch)


def _size(image: _Arrays) -> tuple[int, ...]:
    return image["pixel_values"].shape


def _joined(images: list[_Arrays]) -> Inputs:
    return {name: torch.from_numpy(np.concatenate([image[name] for image in images])) for name in images[0]}
