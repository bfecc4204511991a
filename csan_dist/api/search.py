"""Searches a stored index, with results that a notebook shows with their pictures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from csan_dist.runtime.devices import Device
from csan_dist.searching import index as searching
from csan_dist.searching.filters import Where
from data_loaders.common.storage import Address
from data_loaders.datasets.items import Modality

if TYPE_CHECKING:
    from csan_dist.searching.index import ImageQuery


class Results(searching.Results, frozen=True):
    """What a search found. A notebook shows it with the pictures that are at hand."""

    def _repr_html_(self) -> str:
        from csan_dist.reports.search_results import results_inline  # A search in a terminal does without templates.

        return results_inline(self)


class Index(searching.Index):
    __doc__ = searching.Index.__doc__
    results_type = Results


def search(
    index: Address,
    *,
    text: str | Sequence[str] | None = None,
    image: ImageQuery | Sequence[ImageQuery] | None = None,
    id: str | Sequence[str] | None = None,
    features: ArrayLike | None = None,
    modality: Modality | None = None,
    k: int = 10,
    exact: bool = False,
    where: Where | None = None,
    among: Modality | None = None,
    model: Address | None = None,
    storage: Address | None = None,
    device: Device = "auto",
) -> searching.Results:
    """Opens an index and searches it. To search many times, keep an `Index`, which loads everything only once.

    Args:
        index: The folder or URI that `build_index` wrote.
        text: A sentence, or a list of them.
        image: An image, as a file's path, a PIL image or a file's bytes, or a list of them.
        id: The id of an indexed item to ask with, or a list of them.
        features: A row of features to ask with, or a matrix of such rows.
        modality: Whether `id` or `features` stands for images or for texts.
        k: The most results for each query.
        exact: Whether to ignore the approximate index, if there is one. A search with a filter always does.
        where: For each column to filter by, a value or a list of values, as in `{"colour": ["red", "blue"]}`.
        among: The modality of the results, by default the other one. Within its own, an id does not find itself.
        model: If given, an index that another model built is refused.
        storage: The folder of runs whose registry holds `model`, if that is a models:/ URI.
        device: Where texts and images are encoded: "auto", "cpu" or "gpu".

    Returns:
        The best items for each query.
    """
    opened = Index(index, device=device)
    if model is not None:
        from csan_dist.api.load_model import load_model  # Imports torch, which a search by id does without.

        opened.check_built_by(load_model(model, storage=storage))
    return opened.search(
        text=text, image=image, id=id, features=features, modality=modality, k=k, exact=exact, where=where, among=among
    )
