"""Scores a saved model."""

from collections.abc import Sequence

from csan_dist.api.arguments import checked
from csan_dist.api.load_model import open_model
from csan_dist.evaluation.evaluator import check_cutoffs
from csan_dist.evaluation.scores import Scores
from csan_dist.models.saved import RetrievalModel
from csan_dist.models.scoring import score_model
from csan_dist.models.user_queries import UserQueries
from csan_dist.runtime.devices import Device, announce_local_device
from data_loaders.common.storage import Address
from data_loaders.datasets.reader import Dataset


@checked
def evaluate(
    model: Address | RetrievalModel,
    dataset: Address,
    *,
    split: str = "test",
    k: Sequence[int] = (),
    queries: Address | None = None,
    device: Device = "auto",
    storage: Address | None = None,
) -> Scores:
    """Scores a model on a split, beside the plain features where those share a space.

    Args:
        model: As for `load_model`, or a model that it returned.
        dataset: A dataset's folder or URI, with features of the kind that the model learnt from.
        split: The split to score. Items that the model was trained on are left out of any but `train`, and a split
            that has many of them is refused.
        k: MAP is given over all results, in the top 50, and in each further top k.
        queries: A table of the user's own `query` texts, the `id` of an image that each should find, and optionally
            a `grade`. They search the split's images, or all of the dataset's if an id lies outside the split.
        device: "auto" takes a GPU if torch can use one.
        storage: The folder or URI that holds the runs. By default `$CSAN_STORAGE`, or else `./runs`.

    Returns:
        Every figure that the data allows. Those of `queries` are under `judged`.

    Example:
        >>> scores = evaluate("models:/photos-csan@champion", "photos")  # doctest: +SKIP
        >>> scores.mean_recall, scores.untrained.mean_recall, scores.gain["mean_recall"]  # doctest: +SKIP
    """
    cutoffs, opened = check_cutoffs(k), Dataset.open(dataset)
    asked = UserQueries(queries, opened, split) if queries else None
    loaded = model if isinstance(model, RetrievalModel) else open_model(model, storage, opened)
    loaded.to(announce_local_device(device))
    scores = score_model(loaded, opened, split, cutoffs)
    return asked.added_to(scores, loaded) if asked else scores
