"""The saved model: its chain of modules, its class names, and the encoders that made its features."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from csan_dist.encoders import Encoder, Precision, load_encoder
from csan_dist.methods import get_method
from csan_dist.methods.base import Embedder
from csan_dist.methods.settings import Settings, Shape
from csan_dist.models.card import CARD, UNTRAINED, WEIGHTS, ModelCard
from csan_dist.models.chain import Chain
from csan_dist.models.migration import chain_weights_from_format_1
from data_loaders.common.errors import UserError, unknown
from data_loaders.common.storage import Location, read_header
from data_loaders.datasets.items import MODALITIES, Modality, Role
from data_loaders.datasets.reader import Dataset

TRAINING_KEYS = "training_keys"
"""The stored tensor that holds the hashes of `training_keys.py`."""
_ROWS_AT_ONCE = 2048
"""Bounds the memory of a head's kernel, which has a column for each of 4,096 training rows."""


class RetrievalModel:
    """Maps image or text features to vectors. A query's score for a gallery item is their inner product.

    Args:
        card: What describes the model.
        content: The bytes of its weights' file, in the format that the card names.

    Attributes:
        card: What describes the model.
        chain: The torch module, frozen and in evaluation mode.
        device: Where it computes.
        training_keys: Hashes of the items that it was trained on; None if it was saved without them.
    """

    def __init__(self, card: ModelCard, content: bytes) -> None:
        self.card = card.model_copy(update={"weights_sha256": hashlib.sha256(content).hexdigest()})
        self._content = content  # A copy is saved byte for byte, and so keeps its fingerprint.
        self.device = torch.device("cpu")
        weights = safetensors.torch.load(content)
        self.training_keys = weights.pop(TRAINING_KEYS).numpy() if TRAINING_KEYS in weights else None
        with torch.random.fork_rng(devices=[]):
            self.chain = _empty_chain(card)
        self.chain.load_state_dict(chain_weights_from_format_1(weights) if card.format == 1 else weights)
        self.chain.requires_grad_(False).eval()

    @classmethod
    def of_weights(cls, card: ModelCard, weights: Mapping[str, Tensor]) -> RetrievalModel:
        """The model whose chain has this state, with any `TRAINING_KEYS` beside it."""
        return cls(card, safetensors.torch.save({name: t.cpu().contiguous() for name, t in weights.items()}))

    @classmethod
    def untrained(cls, dims: dict[Modality, int], encoders: dict[str, Any], fingerprint: str = "") -> RetrievalModel:
        """The model that ranks by the cosine of the plain features.

        Args:
            dims: The features' widths, which must be equal.
            encoders: For each modality, the record of its encoder, if it is known.
            fingerprint: That of the dataset on which it was chosen, if any.
        """
        card = ModelCard(
            method=UNTRAINED,
            settings={},
            shares_space=True,
            dims=dims,
            classes=[],
            multi_label=False,
            training_rows=0,
            data_fingerprint=fingerprint,
            encoders=encoders,
            epoch=0,
        )
        # It has no weights, so only this note keeps two encoders' models from having one fingerprint.
        made_by = {modality: [record["name"], record.get("revision")] for modality, record in encoders.items()}
        origin = {"features": json.dumps([dims, made_by], sort_keys=True)}
        return cls(card, safetensors.torch.save({TRAINING_KEYS: torch.zeros(0, dtype=torch.int64)}, origin))

    @classmethod
    def load(cls, folder: Location) -> RetrievalModel:
        """Reads a model's folder onto the CPU, and refuses one that is damaged."""
        card = read_header(folder, CARD, ModelCard)
        content = (folder / WEIGHTS).read()
        if hashlib.sha256(content).hexdigest() != card.weights_sha256:
            raise UserError(f"{folder / WEIGHTS} is damaged: it does not match the checksum in {CARD}.")
        return cls(card, content)

    def save(self, folder: Location) -> None:
        """Writes the model into a new folder, whole or not at all."""
        with folder.new_folder() as staging:
            (staging / WEIGHTS).write(self._content, durable=True)
            (staging / CARD).write_json(self.card.model_dump(), durable=True)

    def to(self, device: torch.device) -> RetrievalModel:
        """Moves the model to the device on which it is to compute, and returns it."""
        self.chain.to(device)
        self.device = device
        return self

    @property
    def width(self) -> int:
        """How many numbers a vector has."""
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
        """Turns features, as a dataset stores them, into vectors.

        Args:
            features: An array of shape (rows, width), or one row.
            modality: "image" or "text".
            role: "query" or "gallery". For most models it makes no difference.

        Returns:
            A float32 array of shape (rows, `width`), or one vector for one row.
        """
        vectors = self.embed_on_device(features, modality, role).cpu().numpy()
        return vectors[0] if np.ndim(features) == 1 else vectors

    def embed_on_device(self, features: ArrayLike, modality: Modality, role: Role) -> Tensor:
        """As `embed`, but the result is always a matrix, and stays on the model's device."""
        if role not in get_args(Role):
            raise unknown("role", role, get_args(Role))
        parts = torch.from_numpy(self._checked(features, modality)).split(_ROWS_AT_ONCE)
        vectors = torch.cat([self.chain(part.to(self.device), modality, role) for part in parts])
        if not vectors.isfinite().all():
            raise UserError(f"The {modality} features are far larger than those that the model was trained on.")
        return vectors

    def encoder(self, modality: Modality, job_size: int | None = None, *, precision: Precision = "auto") -> Encoder:
        """Loads the encoder that turns a raw image or text into this model's features, on the model's device.

        Args:
            modality: "image" or "text".
            job_size: How many items will be encoded in all. By default the encoder is set up for queries.
            precision: "auto" for the fast path, or "float32" for the reference.
        """
        if modality not in self.card.encoders:
            raise UserError(
                f"The model learnt from ready-made {modality} features, so it has no encoder for a raw {modality}.\n"
                "Give features or an id, or train on a dataset from `csan extract`."
            )
        return load_encoder(self.card.encoders[modality], self.device, precision=precision, job_size=job_size)

    def check_fits(self, dataset: Dataset) -> None:
        """Refuses features of another width, or from another encoder, than the model learnt from."""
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


class _PlainFeatures(Embedder):
    def represent(self, x: Tensor, modality: Modality) -> Tensor:
        return x


def _empty_chain(card: ModelCard) -> Chain:
    shape = Shape(card.dims, len(card.classes), card.multi_label, card.training_rows, card.goal, card.shares_space)
    if card.method == UNTRAINED:
        settings = Settings(scaling="none")
        return Chain(_PlainFeatures(settings, shape), settings, shape)
    method = get_method(card.method)
    settings = method.settings.model_validate(card.settings).for_data(shape)
    return Chain(method.chosen_by(settings).embedder(settings, shape), settings, shape)
