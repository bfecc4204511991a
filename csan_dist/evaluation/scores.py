"""The figures that scoring a split gives."""

from __future__ import annotations

from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel, Field, computed_field

from csan_dist.evaluation.goals import MEASURES, Goal, goal_score
from csan_dist.evaluation.protocols import DIRECTIONS
from data_loaders.common.frames import frame_of

if TYPE_CHECKING:
    import pandas as pd

PAPER_CUTOFF = 50
"""The k at which this field's papers cut MAP."""
RECALL_CUTOFFS = (1, 5, 10)


class Gap(NamedTuple):
    """One model's figure minus another's on the same queries, with its 95% paired bootstrap interval."""

    mean: float
    low: float
    high: float


class Curve(BaseModel, frozen=True):
    """The points of the precision-scope and precision-recall curves."""

    scope: list[int]
    """Numbers of results returned."""
    precision: list[float]
    """For each scope, the mean share of those results that are relevant."""
    recall: list[float]
    """For each scope, the mean share of the relevant items that are among them."""


class DirectionScores(BaseModel, frozen=True):
    """The figures of one direction, such as image to text. Those that need labels are empty without them."""

    pair_recall_at: dict[int, float] = {}
    """For each k, how often the top k holds the query's own item. Any of an image's captions will do."""
    map_at: dict[int, float] = {}
    """For each k, MAP in the top k."""
    map_per_class: dict[str, float] = {}
    """The mean AP of each class's queries."""
    queries_per_class: dict[str, int] = {}
    """How many queries each of those means rests on."""
    curve: Curve | None = None
    """Precision and recall by the number of results."""


class JudgedScores(BaseModel, frozen=True):
    """The figures of the user's own text queries, against the user's judgements."""

    queries: int
    """How many different texts were asked."""
    gallery_size: int
    """How many images they searched."""
    ndcg_at_10: float
    """Normalised discounted cumulative gain of the top 10, with the grades as gains."""
    precision_at_10: float
    """The share of the top 10 whose grade is above 0."""


class Scores(BaseModel, frozen=True):
    """How well a model retrieves on one split. `map` and its kin are None without labels."""

    map: float | None = None
    """Mean average precision over all results, where a shared class is relevant: the mean of both directions."""
    map_i2t: float | None = None
    """With images as the queries."""
    map_t2i: float | None = None
    """With texts as the queries."""
    map50_i2t: float | None = None
    """MAP in the top 50, with images as the queries."""
    map50_t2i: float | None = None
    """MAP in the top 50, with texts as the queries."""
    map_by_caption: float | None = None
    """`map` with each caption as a query and a gallery item of its own. None unless items have several captions."""
    chance: float | None = None
    """The MAP of a random ranking."""
    chance_recall: float | None = None
    """The mean recall of a random ranking."""
    gallery_size: int
    """The items that each query ranks: for MAP if there are labels, and otherwise for recall."""
    unlabelled: int
    """Items that MAP leaves out, as nothing can be said of their relevance. Recall counts them."""
    trained_on: int = 0
    """Items that were left out because the model had been trained on them."""
    fingerprint: str
    """The dataset's. Figures compare only where it is the same."""
    i2t: DirectionScores
    """The further figures of images as queries."""
    t2i: DirectionScores
    """The further figures of texts as queries."""
    judged: JudgedScores | None = None
    """The figures of the user's own queries, if any were given."""
    untrained: Scores | None = None
    """The same figures for the plain features, where those of images and texts share a space."""
    gain: dict[str, Gap] = {}
    """For each headline measure, this model's figure minus that of `untrained`."""
    samples: dict[str, dict[int, float]] = Field(default={}, exclude=True, repr=False)
    """For `map` and `mean_recall`, each querying item's part, by its position. Their mean is the figure. Not stored."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mean_recall(self) -> float | None:
        """The mean of recall at 1, 5 and 10 in both directions, from 0 to 1. None if no item has both modalities."""
        recalls = [recall for name in DIRECTIONS for recall in self.direction(name).pair_recall_at.values()]
        return fmean(recalls) if recalls else None

    def direction(self, name: str) -> DirectionScores:
        """The figures of one of `DIRECTIONS`."""
        return getattr(self, name)

    def headline(self) -> dict[str, float]:
        """The plain numbers that there are, under names that MLflow accepts."""
        plain = {"map", "map_i2t", "map_t2i", "map_by_caption", "mean_recall", "chance", "gallery_size"}
        numbers = self.model_dump(include=plain, exclude_none=True)
        for name in DIRECTIONS:
            numbers |= {f"map{k}_{name}": value for k, value in self.direction(name).map_at.items()}
            numbers |= {f"recall{k}_{name}": value for k, value in self.direction(name).pair_recall_at.items()}
        if self.judged:
            numbers |= self.judged.model_dump(include={"ndcg_at_10", "precision_at_10"})
        if self.untrained:
            numbers |= {f"untrained_{name}": value for name, value in self.untrained.headline().items()}
        for measure, gap in self.gain.items():
            numbers |= {f"gain_{measure}": gap.mean, f"gain_{measure}_low": gap.low, f"gain_{measure}_high": gap.high}
        return numbers

    def to_frame(self) -> pd.DataFrame:
        """A row for each `headline` measure, with the model's figure and any untrained one."""
        own = self.model_copy(update={"untrained": None, "gain": {}}).headline()
        plain = self.untrained.headline() if self.untrained else {}
        rows = [{"measure": name, "model": value, "untrained": plain.get(name)} for name, value in own.items()]
        return frame_of(rows, ["measure"]).dropna(axis="columns", how="all")

    def score(self, goal: Goal) -> float | None:
        """The goal's score, or None if one of its measures could not be taken."""
        numbers = self.headline()
        return goal_score(goal, numbers) if set(MEASURES[goal]) <= numbers.keys() else None
