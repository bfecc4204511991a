"""What describes an exported model. docs/export.md shows how a program follows it."""

from typing import Literal

from pydantic import BaseModel

from data_loaders.datasets.items import Modality

CARD = "export.json"
TOKENIZER = "tokenizer.json"


class PixelSteps(BaseModel, frozen=True):
    """How an upright RGB image becomes `pixel_values`."""

    resize: tuple[int, int] | int
    """The new width and height; or the new length of the shorter side, where the proportions are kept."""
    resample: str
    """Pillow's name for the filter, such as "BICUBIC"."""
    crop: tuple[int, int]
    """The width and height of the middle part that is then kept."""
    mean: list[float]
    """What is subtracted from each channel's values of 0 to 255."""
    std: list[float]
    """What each channel is then divided by."""


class Graph(BaseModel, frozen=True):
    """One modality's ONNX file. Its outputs are `query` and `gallery`, each with a vector for each item."""

    file: str
    """The file's name in the export's folder."""
    inputs: list[str]
    """The names of its inputs: `pixel_values`; or `input_ids`, perhaps with `attention_mask`; or `features`."""
    feature_width: int | None = None
    """The width of a row of `features`."""
    pixels: PixelSteps | None = None
    """How to make `pixel_values`."""
    tokenizer: str | None = None
    """The file for the tokenizers library that makes `input_ids`. It also truncates and pads them."""
    prompt: str | None = None
    """What goes before each text that the tokenizer is given. Most encoders have an empty one."""
    vocabulary: list[str] | None = None
    """For a bag of words: the word of each column of `features`, which is 1 if the text holds it, and else 0."""


class ExportCard(BaseModel, frozen=True):
    """The content of `export.json`."""

    kind: Literal["export"] = "export"
    format: int = 1
    """The version of the stored form."""
    method: str
    """The model's method."""
    model_fingerprint: str
    """Equal for models whose vectors can be compared with each other."""
    width: int
    """How many numbers a vector has."""
    graphs: dict[Modality, Graph]
    """The graph of each modality."""
