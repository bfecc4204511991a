"""The saved model as MLflow's `pyfunc` sees it. Logged models carry this file, and load without pickle."""

from typing import Any

import numpy as np

from csan_dist.retrieval.model import RetrievalModel
from data_loaders.errors import UserError
from data_loaders.storage import Location

DEFAULT_PARAMS = {"modality": "auto", "role": "query"}


class Predictor:
    def __init__(self, model: RetrievalModel) -> None:
        self._model = model

    def get_raw_model(self) -> RetrievalModel:
        return self._model

    def predict(self, features: np.ndarray, params: dict[str, Any] | None = None) -> np.ndarray:
        chosen: dict[str, Any] = DEFAULT_PARAMS | (params or {})
        modality = self._modality_of(features) if chosen["modality"] == "auto" else chosen["modality"]
        return self._model.embed(features, modality, chosen["role"])

    def _modality_of(self, features: np.ndarray) -> Any:
        dims, width = self._model.card.dims, np.shape(features)[-1]
        fitting = [modality for modality, dim in dims.items() if dim == width]
        if not fitting:
            raise UserError(f"The rows have {width} numbers, but images take {dims['image']} and texts {dims['text']}.")
        if len(fitting) > 1:
            raise UserError(
                f'Images and texts both take {width} numbers: pass params={{"modality": "image"}} or "text".'
            )
        return fitting[0]


def _load_pyfunc(folder: str) -> Predictor:
    return Predictor(RetrievalModel.load(Location.of(folder)))
