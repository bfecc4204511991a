"""Scores a saved model on a dataset, beside the plain features where those can be compared."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from csan_dist.evaluation.evaluator import Vectors, score_split
from csan_dist.evaluation.intervals import beside_untrained
from csan_dist.evaluation.protocols import Protocols, Rows, read_rows
from csan_dist.evaluation.scores import Scores
from csan_dist.evaluation.shared_space import shares_space
from csan_dist.models.saved import RetrievalModel
from csan_dist.models.training_keys import was_trained_on
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import Role
from data_loaders.datasets.reader import Dataset

_MOST_LEFT_OUT = 0.1
"""Figures rise as a gallery shrinks. With more than this share left out, they would no longer be the split's."""


def score_model(
    model: RetrievalModel,
    dataset: Dataset,
    split: str,
    cutoffs: Sequence[int] = (),
    *,
    items: np.ndarray | None = None,
    with_untrained: bool = True,
) -> Scores:
    """Every figure that the split allows, computed on the model's device.

    Args:
        model: The model.
        dataset: Features of the kind that it learnt from.
        split: The split to score. Outside `train`, items that the model was trained on are left out.
        cutoffs: Values of k for MAP, besides 50.
        items: Ascending positions of the split's items to use; all of them by default.
        with_untrained: Whether to score the plain features too, if they share a space.
    """
    model.check_fits(dataset)
    is_fresh = ~_trained_on(model, dataset, split)
    protocols = Protocols(dataset, split, np.flatnonzero(is_fresh) if items is None else items)
    if not protocols.can_be_scored():
        raise UserError(f"The {split} split of {dataset.location} has neither pairs nor labels to score by.")

    def scores_of(scored: RetrievalModel) -> Scores:
        scores = score_split(vectors_of(scored, dataset), protocols, dataset.manifest.fingerprint, cutoffs)
        return scores.model_copy(update={"trained_on": int((~is_fresh).sum())})

    baseline = baseline_of(model, dataset) if with_untrained else None
    return beside_untrained(scores_of(model), scores_of(baseline)) if baseline else scores_of(model)


def baseline_of(model: RetrievalModel, dataset: Dataset) -> RetrievalModel | None:
    """The untrained model, on the model's device, if the features share a space."""
    if model.card.shares_space or shares_space(dataset):
        return RetrievalModel.untrained(dataset.dims, dataset.manifest.encoders).to(model.device)
    return None


def vectors_of(model: RetrievalModel, dataset: Dataset) -> Vectors:
    """Gives the model's vectors for any of the dataset's rows, and computes each once."""

    @functools.cache
    def embed(rows: Rows, role: Role) -> Tensor:
        return torch.cat([model.embed_on_device(part, rows.modality, role) for part in read_rows(dataset, rows)])

    return lambda rows, role: embed(rows, role if model.chain.head.has_roles else "query")


def _trained_on(model: RetrievalModel, dataset: Dataset, split: str) -> np.ndarray:
    """Which of the split's items the model has seen. It refuses a split that is largely made of them."""
    manifest, size = dataset.manifest, dataset.split(split).rows
    if split == "train" or manifest.fingerprint == model.card.data_fingerprint:
        return np.zeros(size, dtype=bool)
    advice = "\nScore it on the dataset that it learnt from, or train a model on this one."
    if model.training_keys is None:
        if model.card.data_fingerprint in manifest.split_from:
            raise UserError(
                f"{dataset.location} is the model's training data split anew, so its {split} split holds rows that "
                f"the model was trained on.{advice}"
            )
        return np.zeros(size, dtype=bool)
    is_seen = was_trained_on(model.training_keys, dataset, split)
    if is_seen.mean() > _MOST_LEFT_OUT:
        raise UserError(
            f"The model was trained on {is_seen.sum():,} of the {size:,} rows in the {split} split of "
            f"{dataset.location}, so its score there would be too high.{advice}"
        )
    return is_seen
