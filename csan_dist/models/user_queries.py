"""Scores a model on the user's own text queries."""

from statistics import fmean

import numpy as np
import torch

from csan_dist.evaluation.intervals import paired_gap
from csan_dist.evaluation.judgements import read_judgements, score_judged
from csan_dist.evaluation.protocols import Rows
from csan_dist.evaluation.scores import JudgedScores, Scores
from csan_dist.models.saved import RetrievalModel
from csan_dist.models.scoring import baseline_of, vectors_of
from data_loaders.common.storage import Address
from data_loaders.datasets.reader import Dataset


class UserQueries:
    """A table of judged queries, and the images that they search.

    Args:
        table: As for `read_judgements`.
        dataset: Holds the images.
        split: Its images are the gallery if all judged ids are among them. Otherwise all of the dataset's are.
    """

    def __init__(self, table: Address, dataset: Dataset, split: str) -> None:
        dataset.split(split)
        positions = {name: np.flatnonzero(dataset.vector_counts(name, "image")) for name in dataset.manifest.splits}
        ids = {
            name: np.array(dataset.column("id", name), dtype=object)[rows].tolist() for name, rows in positions.items()
        }
        judgements = read_judgements(table, [item for its_ids in ids.values() for item in its_ids])
        is_within = set(ids[split]).issuperset(item for judged in judgements.values() for item in judged)
        searched = [name for name in ([split] if is_within else ids) if ids[name]]
        row_of = {item: row for row, item in enumerate(item for name in searched for item in ids[name])}
        self._dataset, self._texts, self._gallery_size = dataset, list(judgements), len(row_of)
        self._gallery = [Rows(name, "image", tuple(positions[name].tolist())) for name in searched]
        self._grades = [{row_of[item]: grade for item, grade in judged.items()} for judged in judgements.values()]

    def added_to(self, scores: Scores, model: RetrievalModel) -> Scores:
        """A copy of the model's `scores` with the queries' figures, and the baseline's where it has one."""
        features = model.encoder("text").encode(self._texts)
        ours = self._figures(model, features)
        update: dict = {"judged": self._summary(ours)}
        if scores.untrained and (baseline := baseline_of(model, self._dataset)):
            plain = self._figures(baseline, features)
            update["untrained"] = scores.untrained.model_copy(update={"judged": self._summary(plain)})
            update["gain"] = scores.gain | {name: paired_gap([np.subtract(ours[name], plain[name])]) for name in ours}
        return scores.model_copy(update=update)

    def _figures(self, model: RetrievalModel, features: np.ndarray) -> dict[str, list[float]]:
        vectors = vectors_of(model, self._dataset)
        gallery = torch.cat([vectors(rows, "gallery") for rows in self._gallery])
        return score_judged(model.embed_on_device(features, "text", "query"), gallery, self._grades)

    def _summary(self, figures: dict[str, list[float]]) -> JudgedScores:
        means = {name: fmean(values) for name, values in figures.items()}
        return JudgedScores(queries=len(self._texts), gallery_size=self._gallery_size, **means)
