"""The saved model as MLflow's `pyfunc` sees it. Logged models carry this file, and load without pickle."""

from typing import Any

import numpy as np

from csan_dist.models.saved import RetrievalModel
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location

DEFAULT_PARAMS = {"modality": "auto", "role": "query"}


class Predictor:
    def __init__(self, model: RetrievalModel) -> None:
        self._model = model

    def get_raw_model(self) -> RetrievalModel:
        return self._model

    def predict(self, features: np.ndarray, params: dict[str, Any] | None = None) -> np.ndarray:
        from mlflow.exceptions import MlflowException

        chosen: dict[str, Any] = DEFAULT_PARAMS | (params or {})
        try:
            modality = (
                self._model.modality_of(features.shape[-1]) if chosen["modality"] == "auto" else chosen["modality"]
            )
            return self._model.embed(features, modality, chosen["role"])
        except UserError as error:
            # MLflow's server answers this type with status 400 and the message.
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_pyfunc(folder: str) -> Predictor:
    return Predictor(RetrievalModel.load(Location.of(folder)))
