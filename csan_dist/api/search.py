"""One query on a stored index."""

from typing import Any

from csan_dist.searching.index import Index, Results
from data_loaders.common.storage import Address


def search(index: Address, *, model: Address | None = None, storage: Address | None = None, **query: Any) -> Results:
    """One query, given as to `Index.search`. If `model` is named, an index that another model built is refused."""
    opened = Index(index)
    if model is not None:
        from csan_dist.api.evaluate import load_model  # Imports torch, which a search by id does without.

        opened.check_built_by(load_model(model, storage=storage))
    return opened.search(**query)
