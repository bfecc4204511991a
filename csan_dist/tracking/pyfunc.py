"""The saved model as MLflow's `pyfunc` sees it. Logged models carry this file, and load without pickle."""

import base64
import functools
import re
import threading
from typing import Any, cast

import numpy as np

from csan_dist.encoders import TextReader
from csan_dist.models.saved import RetrievalModel
from data_loaders.common.errors import UserError, unknown
from data_loaders.common.storage import Location
from data_loaders.datasets.items import MODALITIES, Modality

DEFAULT_PARAMS = {"modality": "auto", "role": "query"}
_ENCODED_FILE = re.compile(r"[A-Za-z0-9+/=\r\n]{60,}")
"""Base64 as long as the smallest image file's. No sentence goes on for so long without a space."""


class Predictor:
    """Turns features, sentences or images into vectors. An encoder is loaded when it is first needed."""

    def __init__(self, model: RetrievalModel) -> None:
        self._model = model
        # In float32, a registered version gives the same vectors on every machine, and writes no cache there.
        self._encoder = functools.cache(functools.partial(model.encoder, precision="float32"))
        self._encoding = threading.Lock()  # MLflow's server predicts in threads, which cannot share a tokenizer.

    def get_raw_model(self) -> RetrievalModel:
        return self._model

    def predict(self, inputs: np.ndarray, params: dict[str, Any] | None = None) -> np.ndarray:
        from mlflow.exceptions import MlflowException

        chosen: dict[str, Any] = DEFAULT_PARAMS | (params or {})
        modality, inputs = chosen["modality"], np.atleast_1d(inputs)
        try:
            if modality not in (*MODALITIES, "auto"):
                raise unknown("modality", modality, MODALITIES)
            if inputs.ndim == 1 and any(isinstance(item, str | bytes) for item in inputs):
                modality = _modality_of(inputs.tolist()) if modality == "auto" else modality
                inputs = self._features(inputs.tolist(), modality)
            elif modality == "auto":
                modality = self._model.modality_of(inputs.shape[-1])
            return self._model.embed(inputs, modality, chosen["role"])
        except UserError as error:
            # MLflow's server answers this type with status 400 and the message.
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _features(self, items: list[Any], modality: Modality) -> np.ndarray:
        read = _image_file if modality == "image" else _sentence
        items = [read(item, number) for number, item in enumerate(items)]
        with self._encoding:
            encoder = self._encoder(modality)
            if modality == "text" and True in (unreadable := cast(TextReader, encoder).unreadable(items)):
                raise UserError(f"Input {unreadable.index(True)} has no word that the model's encoder knows.")
            return encoder.encode(items)


def _modality_of(items: list[Any]) -> Modality:
    if any(isinstance(item, str) and _ENCODED_FILE.fullmatch(item) for item in items):
        raise UserError('The inputs look like files in base64. For images, set the parameter "modality" to "image".')
    return "image" if isinstance(items[0], bytes) else "text"


def _sentence(item: Any, number: int) -> str:
    if not isinstance(item, str) or re.search("[\ud800-\udfff]", item):  # JSON can spell half of a surrogate pair.
        raise UserError(f"Input {number} is not a text.")
    return item


def _image_file(item: Any, number: int) -> bytes:
    """Always bytes. An encoder would take a string for a path, and so let a request read the server's files."""
    if isinstance(item, bytes):
        return item
    try:
        return base64.b64decode("".join(item.splitlines()), validate=True)
    except (AttributeError, ValueError):
        raise UserError(f"Input {number} is not an image file in base64. Paths and URLs are never opened.") from None


def _load_pyfunc(folder: str) -> Predictor:
    return Predictor(RetrievalModel.load(Location.of(folder)))
