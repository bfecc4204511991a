"""Vision, text and dual encoders from Hugging Face transformers, as torch modules."""

from csan_dist.encoders.pretrained.base import PretrainedEncoder
from csan_dist.encoders.pretrained.image import ImageEncoder
from csan_dist.encoders.pretrained.text import TextEncoder
from csan_dist.encoders.pretrained.torch_engine import BATCH_ROWS

__all__ = ["BATCH_ROWS", "ImageEncoder", "PretrainedEncoder", "TextEncoder"]
