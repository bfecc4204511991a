"""The saved model: preprocessing, weights, scoring, class names, and the encoders that made its features."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike

from csan_dist.evaluation.metrics import Scores, score_split
from csan_dist.methods import get_method
from csan_dist.methods.base import ROLES, Embedder
from csan_dist.methods.settings import Shape
from csan_dist.models.card import CARD, WEIGHTS, ModelCard
from data_loaders.common.errors import UserError, unknown
from data_loaders.common.storage import Location, read_header
from data_loaders.datasets.items import MODALITIES, Modality, Role
from data_loaders.datasets.manifest import to_matrix
from data_loaders.datasets.reader import Dataset

_ROWS_AT_ONCE = 2048


class RetrievalModel:
    """Maps image or text features to vectors. A query's score for a gallery item is their inner product."""

    def __init__(self, card: ModelCard, weights: dict[str, torch.Tensor]) -> None:
        self.card = card
        method = get_method(card.method)
        shape = Shape(card.dims, len(card.classes), card.multi_label, card.training_rows)
        with torch.random.fork_rng(devices=[]):
            self.embedder: Embedder = method.embedder(method.settings.model_validate(card.settings), shape)
        self.embedder.load_state_dict(weights)
        self.embedder.requires_grad_(False).eval()

    @classmethod
    def load(cls, folder: Location) -> RetrievalModel:
        card = read_header(folder, CARD, ModelCard)
        content = (folder / WEIGHTS).read()
        if hashlib.sha256(content).hexdigest() != card.weights_sha256:
            raise UserError(f"{folder / WEIGHTS} is damaged: it does not match the checksum in {CARD}.")
        return cls(card, safetensors.torch.load(content))

    def save(self, folder: Location) -> None:
        content = safetensors.torch.save(self.embedder.state_dict())
        self.card = self.card.model_copy(update={"weights_sha256": hashlib.sha256(content).hexdigest()})
        with folder.new_folder() as staging:
            (staging / WEIGHTS).write(content, durable=True)
            (staging / CARD).write_json(self.card.model_dump(), durable=True)

    @property
    def width(self) -> int:
        """Of the vectors."""
        return len(self.embed(np.ones(self.card.dims["text"]), "text"))

    def modality_of(self, width: int) -> Modality:
        """The one modality whose features are this wide."""
        dims = self.card.dims
        fitting = [modality for modality, dim in dims.items() if dim == width]
        if not fitting:
            raise UserError(f"The rows have {width} numbers, but images take {dims['image']} and texts {dims['text']}.")
        if len(fitting) > 1:
            raise UserError(f"Images and texts both take {width} numbers, so name the modality.")
        return fitting[0]

    def embed(self, features: ArrayLike, modality: Modality, role: Role = "query") -> np.ndarray:
        """A float32 vector for each row of raw features, or one vector for one row."""
        if role not in ROLES:
            raise unknown("role", role, ROLES)
        embedder = self.embedder
        parts = [
            embedder.vectors(embedder.represent(embedder.scale(part, modality), modality), modality, role)
            for part in torch.from_numpy(self._checked(features, modality)).split(_ROWS_AT_ONCE)
        ]
        vectors = torch.cat(parts).numpy()
        if not np.isfinite(vectors).all():
            raise UserError(f"The {modality} features are far larger than those that the model was trained on.")
        return vectors[0] if np.ndim(features) == 1 else vectors

    def evaluate(self, dataset: Dataset, split: str, cutoffs: Sequence[int] = ()) -> Scores:
        """Each labelled row of the split queries the other modality of all of them."""
        self.check_fits(dataset)
        labels = dataset.labels(split)
        rows = np.flatnonzero(labels.labelled)
        if not len(rows):
            raise UserError(f"The {split} split of {dataset.location} has no labelled row, so MAP is undefined.")

        def vectors(modality: Modality, role: Role) -> np.ndarray:
            parts = (to_matrix(table[modality]) for table in dataset.tables(split, [modality], rows))
            return np.concatenate([self.embed(part, modality, role) for part in parts])

        return score_split(
            vectors,
            labels[rows],
            has_roles=self.embedder.has_roles,
            cutoffs=cutoffs,
            unlabelled=len(labels) - len(rows),
            fingerprint=dataset.manifest.fingerprint,
        )

    def check_fits(self, dataset: Dataset) -> None:
        """Refuse features of another width, or from another encoder, than the model learnt from."""
        for modality in MODALITIES:
            if dataset.dims[modality] != self.card.dims[modality]:
                raise UserError(
                    f"The model takes {self.card.dims[modality]}-dimensional {modality} features, "
                    f"but those of {dataset.location} have {dataset.dims[modality]}."
                )
            ours, theirs = self.card.encoders.get(modality), dataset.manifest.encoders.get(modality)
            if ours and theirs and ours != theirs:
                raise UserError(
                    f"The {modality} features of {dataset.location} come from another encoder than the model's."
                )

    def _checked(self, features: ArrayLike, modality: Modality) -> np.ndarray:
        if modality not in MODALITIES:
            raise unknown("modality", modality, MODALITIES)
        dim = self.card.dims[modality]
        try:
            with np.errstate(over="ignore"):
                matrix = np.array(np.asarray(features), dtype=np.float32, ndmin=2, order="C")
        except (ValueError, TypeError):
            raise UserError(f"The {modality} features must be rows of {dim} numbers each.") from None
        if matrix.ndim != 2 or matrix.shape[1] != dim:
            raise UserError(f"The model takes {modality} rows of {dim} numbers, but got shape {np.shape(features)}.")
        finite = np.isfinite(matrix).all(axis=1)
        if not finite.all():
            raise UserError(f"Row {finite.argmin()} of the {modality} features holds NaN or infinity.")
        return matrix
