"""States an image encoder's preprocessing as steps that any image library can take."""

import numpy as np
from PIL import Image

from csan_dist.encoders.pretrained import ImageEncoder
from csan_dist.exporting.card import PixelSteps
from data_loaders.common.errors import UserError

_CONVNEXT_STRETCHES_FROM = 384
"""ConvNeXt's processor, which ResNet also uses, crops an image below this size, and stretches it from here on."""
_PROBE_SIZES = ((301, 200), (97, 150), (64, 64))


def probe_images() -> list[Image.Image]:
    """Noise in several proportions, on which any other resizing or cropping shows."""
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8)) for width, height in _PROBE_SIZES]


def pixel_steps(encoder: ImageEncoder) -> PixelSteps:
    """The steps that give what `encoder.prepare` gives. An encoder that takes other steps is refused."""
    steps = _read_steps(encoder.processor.to_dict())
    if steps is None or not all(_agrees(steps, encoder, image) for image in probe_images()):
        raise UserError(
            f"The encoder {encoder.record['name']} cannot be exported: it prepares images in another way than by "
            "resizing, cropping and normalising them."
        )
    return steps


def _read_steps(settings: dict) -> PixelSteps | None:
    size, crop_size = (dict(settings.get(key) or {}) for key in ("size", "crop_size"))
    side = size.get("shortest_edge")
    resize = side or (size.get("width"), size.get("height"))
    crop = (crop_size.get("width"), crop_size.get("height")) if settings.get("do_center_crop") else resize
    if side and settings.get("crop_pct"):
        crop = side, side
        resize = int(side / settings["crop_pct"]) if side < _CONVNEXT_STRETCHES_FROM else crop
    if not (isinstance(crop, tuple) and all(crop) and (side or all(resize))):
        return None
    scale = settings["rescale_factor"] if settings.get("do_rescale") else 1
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)
    return PixelSteps(
        resize=resize,
        resample=Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)).name,
        crop=crop,
        mean=(np.broadcast_to(mean, 3) / scale).round(6).tolist(),
        std=(np.broadcast_to(std, 3) / scale).round(6).tolist(),
    )


def _agrees(steps: PixelSteps, encoder: ImageEncoder, image: Image.Image) -> bool:
    ours, theirs = _pixel_values(steps, image), encoder.prepare([image])
    is_alike = list(theirs) == ["pixel_values"] and theirs["pixel_values"].shape[1:] == ours.shape
    return is_alike and np.allclose(ours, theirs["pixel_values"][0].numpy(), atol=1e-4)


def _pixel_values(steps: PixelSteps, image: Image.Image) -> np.ndarray:
    size = steps.resize
    if isinstance(size, int):
        size = size * image.width // min(image.size), size * image.height // min(image.size)
    (width, height), resized = steps.crop, image.resize(size, Image.Resampling[steps.resample])
    left, top = (resized.width - width) // 2, (resized.height - height) // 2
    pixels = np.asarray(resized.crop((left, top, left + width, top + height)))
    return ((pixels - steps.mean) / steps.std).transpose(2, 0, 1)
