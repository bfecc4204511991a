"""Scores a run's saved model, and records the outcome."""

import logging
import time

import numpy as np
import torch

from csan_dist.evaluation.goals import MEASURES, Goal
from csan_dist.evaluation.protocols import Protocols
from csan_dist.evaluation.scores import Scores
from csan_dist.models.saved import RetrievalModel
from csan_dist.models.scoring import score_model
from csan_dist.training.choosing import choosing_rows
from csan_dist.training.memory import naming_exhaustion
from csan_dist.training.records import RunOutcome, TrainingFolder
from data_loaders.datasets.reader import Dataset

logger = logging.getLogger(__name__)


@naming_exhaustion()
def finish(
    folder: TrainingFolder, dataset: Dataset, device: torch.device, *, is_trial: bool = False, winner: str | None = None
) -> None:
    """Scores the model as it was saved, so that the record holds what `evaluate` will give.

    Args:
        folder: The run, which has its model.
        dataset: What it was trained on.
        device: Where to compute.
        is_trial: Whether this is a campaign's trial, which never opens the test split and needs no baseline.
        winner: The name of the best trial, if this is a campaign.
    """
    spec, model = folder.spec(), RetrievalModel.load(folder.model).to(device)

    def scores(split: str, items: np.ndarray | None = None) -> Scores | None:
        if split not in dataset.manifest.splits or not Protocols(dataset, split).can_be_scored():
            return None
        return score_model(model, dataset, split, items=items, with_untrained=not is_trial)

    held_out = scores("train", choosing_rows(dataset, "train", spec.goal)) if spec.chooses_on == "train" else None
    val, test = scores("val") or held_out, None if is_trial else scores("test")
    if test and test.score(spec.goal) is not None:
        folder.test_samples.write_json(_goal_samples(test, spec.goal))
        if test.untrained:
            folder.untrained_samples.write_json(_goal_samples(test.untrained, spec.goal))
    figures = {"val": val, "held_out": held_out, "test": test, "best_epoch": model.card.epoch, "winner": winner}
    folder.set_outcome(RunOutcome(status="FINISHED", time=time.time(), **figures))
    folder.checkpoints.delete()
    for objection in [] if is_trial else folder.objections():
        logger.warning("%s: %s", folder.location.name, objection)


def _goal_samples(scores: Scores, goal: Goal) -> list[float]:
    """Each item's part in the goal's score. An item has no part in a measure that it is not a query of."""
    parts = [scores.samples[measure] for measure in MEASURES[goal]]
    items = sorted({item for part in parts for item in part})
    return np.mean(
        [[part.get(item, 0.0) * len(items) / len(part) for item in items] for part in parts], axis=0
    ).tolist()
