"""What describes a saved model. Reading it needs no torch."""

from typing import Any, Literal

from pydantic import BaseModel

from csan_dist.evaluation.goals import Goal
from data_loaders.datasets.items import Modality
from data_loaders.datasets.manifest import FINGERPRINT_DIGITS

FORMAT = 2
CARD = "model.json"
WEIGHTS = "weights.safetensors"
UNTRAINED = "untrained"
"""The `method` of a model that ranks by the cosine of the plain features."""


class ModelCard(BaseModel, frozen=True):
    """The content of a model's `model.json`."""

    kind: Literal["model"] = "model"
    format: int = FORMAT
    """The version of the stored form."""
    method: str
    settings: dict[str, Any]
    """The method's."""
    goal: Goal = "class"
    shares_space: bool = False
    """Whether the image and text features that it learnt from could be compared as they were."""
    dims: dict[Modality, int]
    """The width of the features that it takes."""
    classes: list[str]
    multi_label: bool
    training_rows: int
    data_fingerprint: str
    """Of the dataset that it learnt from."""
    encoders: dict[str, Any]
    """For each modality, the record of the encoder that turns a raw query into such features, if it is known."""
    epoch: int
    """The epoch that validation chose; 0 for the untrained model."""
    weights_sha256: str = ""
    """The checksum of the weights' file. It is empty until the model has been saved."""

    @property
    def fingerprint(self) -> str:
        """Equal for models whose vectors can be compared with each other."""
        return self.weights_sha256[:FINGERPRINT_DIGITS]
