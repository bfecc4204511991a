"""Vision, text and dual encoders from Hugging Face transformers, as torch modules."""

from csan_dist.encoders.pretrained.base import BATCH_ROWS, PretrainedEncoder
from csan_dist.encoders.pretrained.image import ImageEncoder
from csan_dist.encoders.pretrained.text import TextEncoder

__all__ = ["BATCH_ROWS", "ImageEncoder", "PretrainedEncoder", "TextEncoder"]
