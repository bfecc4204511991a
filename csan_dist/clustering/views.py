"""The one or two views of a collection that KAPC clusters, and notes on what was decided in making them."""

import numpy as np
import psutil

from csan_dist.clustering.draw_and_merge import View
from csan_dist.clustering.features import (
    MOST_COLUMNS,
    Expansion,
    as_distributions,
    expanded,
    has_image,
    stored_distributions,
)
from csan_dist.clustering.tags import Tags
from data_loaders.common.errors import UserError
from data_loaders.datasets.items import MODALITIES, Modality
from data_loaders.datasets.reader import Dataset

_LEAST_INFORMATION = 1e-6
"""In nats an image. Equal rows give less, by rounding."""
# Splitting features by sign takes two more copies of them.
_FEATURE_COPIES = 3
_WORDS_SHOWN = 5


def make_views(
    dataset: Dataset, tags: Tags | None, expansion: Expansion, only: Modality | None
) -> tuple[list[View], list[str]]:
    """Make a view of the images from each modality that tells them apart.

    Args:
        dataset: The dataset. Its items that have no image are left out.
        tags: The images' tags, which take the place of the text features.
        expansion: How the tags are expanded by WordNet.
        only: The one modality to use, if not both.

    Returns:
        The views, and a note on each decision.
    """
    views, notes = [], []
    if lone_texts := int((~has_image(dataset)).sum()):
        notes.append(f"{lone_texts:,} items have no image, and are left out.")
    for modality in [only] if only else MODALITIES:
        if modality == "text" and tags:
            what, (rows, unknown) = "tags", _tag_distributions(tags, expansion)
            notes += tags.notes
            if unknown:
                notes.append(
                    f"WordNet lacks {len(unknown):,} of the words, such as {', '.join(unknown[:_WORDS_SHOWN])}."
                )
        else:
            what, (rows, is_signed) = f"{modality} features", stored_distributions(dataset, modality)
            if modality == "text":
                notes.append("There are no tag words, so the text features are clustered.")
            if is_signed:
                notes.append(f"The {what} have negative values: they are centred, and split by sign.")
        view = View(rows)
        if missing := int((~view.present).sum()):
            notes.append(f"{missing:,} images have no {what}.")
        if view.information > _LEAST_INFORMATION * len(rows):
            views.append(view)
        else:
            notes.append(f"The {what} are left out, as they do not tell the images apart.")
    if not views:
        raise UserError(f"There is nothing to cluster by. {notes[-1]}")
    return views, notes


def refuse_oversize(dataset: Dataset, tags: Tags | None, images: int) -> None:
    """Refuse a collection whose features would not fit in this machine's memory.

    Args:
        dataset: The dataset.
        tags: The images' tags, if they take the place of the text features.
        images: The number of images.
    """
    text_width = min(len(tags.words), MOST_COLUMNS) if tags else dataset.dims["text"]
    needed = np.dtype(np.float32).itemsize * images * (dataset.dims["image"] + text_width)
    memory = psutil.virtual_memory().total
    if _FEATURE_COPIES * needed > memory:
        raise UserError(
            f"The features take {needed / 1e9:,.1f} GB, and clustering takes up to a third of this machine's "
            f"{memory / 1e9:,.0f} GB. Use fewer images, or a larger machine."
        )


def _tag_distributions(tags: Tags, expansion: Expansion) -> tuple[np.ndarray, list[str]]:
    columns = min(len(tags.words), MOST_COLUMNS)
    if expansion == "none":
        return as_distributions(tags.counts[:, :columns].toarray()), []
    from csan_dist.clustering.wordnet import senses, word_similarities

    rows = expanded(tags.counts, word_similarities(tags.words, columns), expansion)
    return as_distributions(rows), [word for word in tags.words if not senses(word)]
