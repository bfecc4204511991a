"""What describes a saved model. Reading it needs no torch."""

from typing import Any, Literal

from pydantic import BaseModel

from data_loaders.datasets.items import Modality

FORMAT = 1
CARD = "model.json"
WEIGHTS = "weights.safetensors"


class ModelCard(BaseModel, frozen=True):
    kind: Literal["model"] = "model"
    format: int = FORMAT
    method: str
    settings: dict[str, Any]
    dims: dict[Modality, int]
    classes: list[str]
    multi_label: bool
    training_rows: int
    data_fingerprint: str
    encoders: dict[str, Any]
    epoch: int
    weights_sha256: str = ""

    @property
    def fingerprint(self) -> str:
        return self.weights_sha256[:16]
