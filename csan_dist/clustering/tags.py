"""Each image's tag words, from a table or from the dataset's own texts."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from scipy import sparse

from csan_dist.clustering.features import image_column
from csan_dist.encoders.bag_of_words import words_of
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Address
from data_loaders.datasets.manifest import FINGERPRINT_DIGITS
from data_loaders.datasets.reader import Dataset
from data_loaders.sources.names import COLUMN_SYNONYMS
from data_loaders.sources.table_cells import Table
from data_loaders.sources.tables import find_table, read_table

# Rarer words tell little about clusters, and each costs look-ups in WordNet.
MOST_WORDS = 10_000
# The usual stop lists also hold tags, such as fire, mill and computer.
FUNCTION_WORDS = frozenset(
    """a an the this that these those some any each every other another such its it his her their our my your he she
    they we you i him them us me who whom whose which what where when while is are was were be been being am has have
    had having do does did not no nor and or but if as than then so there here very also too of in on at to from by for
    with without into onto over under up out off about through between""".split()  # noqa: SIM905
)
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_SYNONYMS = {
    "id": ["ids", "image_id"],
    "image": COLUMN_SYNONYMS["image"],
    "tags": ["tag", "keywords", "text", *COLUMN_SYNONYMS["text"]],
}


@dataclass(frozen=True)
class Tags:
    """The words of the images' texts."""

    words: list[str]
    """The words, with those that the most images have first."""
    counts: sparse.csr_array
    """For each image and word, how many of the image's texts hold the word."""
    notes: list[str]
    """What was left out."""

    @classmethod
    def count(cls, texts: Sequence[Sequence[str]], notes: Sequence[str] = ()) -> "Tags":
        """Count words.

        Args:
            texts: Each image's texts.
            notes: Notes on how the texts were read.

        Returns:
            The counts of the commonest words, without function words.
        """
        bags = [Counter(word for text in its for word in _tag_words(text)) for its in texts]
        images = Counter(word for bag in bags for word in bag)
        words = sorted(images, key=lambda word: (-images[word], word))[:MOST_WORDS]
        column = {word: number for number, word in enumerate(words)}
        cells = [(row, column[w], n) for row, bag in enumerate(bags) for w, n in bag.items() if w in column]
        rows, columns, values = np.array(cells, np.int32).reshape(-1, 3).T
        counts = sparse.csr_array((values, (rows, columns)), (len(bags), len(words)), np.float32)
        notes = list(notes)
        if len(images) > len(words):
            notes.append(f"The {len(images) - len(words):,} rarest of {len(images):,} words are left out.")
        return cls(words, counts, notes)

    @property
    def fingerprint(self) -> str:
        """Equal for the same words with the same counts."""
        content = [self.words, *(part.tolist() for part in (self.counts.indptr, self.counts.indices, self.counts.data))]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:FINGERPRINT_DIGITS]


def _tag_words(text: str) -> set[str]:
    return {word.removesuffix("'s") for word in words_of(text.translate(_PLAIN_QUOTES))} - FUNCTION_WORDS


def read_tags(dataset: Dataset, ids: Sequence[str], table: Address | None) -> Tags | None:
    """Read the images' tags.

    Args:
        dataset: The dataset, whose captions are the tags by default.
        ids: The ids of its items that have an image.
        table: A table of ids or image files with their tags, or "none".

    Returns:
        The tags, or None if there are no tag words or `table` is "none".
    """
    if table is None and "caption" in dataset.extra_columns():
        tags = Tags.count([(caption or "").splitlines() for caption in image_column(dataset, "caption")])
        return tags if tags.words else None
    if table is None or table == "none":
        return None
    listed = find_table(table, [["image", "tags"]], _SYNONYMS) or read_table(table, ["id", "tags"], _SYNONYMS)
    known, texts_of = set(ids), defaultdict(list)
    for name, text in zip(_ids_of(listed, known), listed["tags"], strict=True):
        texts_of[name].append(text)
    strangers = [name for name in texts_of if name not in known]
    if len(strangers) == len(texts_of):
        raise UserError(f"No id in {table} is in the dataset: it has {strangers[0]!r}, and the dataset {ids[0]!r}.")
    notes = [f"{len(strangers):,} ids in the tags are not in the dataset, such as {name!r}." for name in strangers[:1]]
    tags = Tags.count([texts_of.get(name, []) for name in ids], notes)
    if not tags.words:
        raise UserError(f"{table} holds no tag word for any image of the dataset.")
    return tags


def _ids_of(table: Table, known: set[str]) -> list[str]:
    """A caption table names files, and `extract` makes ids of their stems."""
    column = "id" if "id" in table.columns else "image"
    if "" in table[column]:
        raise UserError(f"{table.where(table[column].index(''))}: the {column} is empty.")
    if column == "id":
        return table["id"]
    return [name if name in known else PurePosixPath(name.replace("\\", "/")).stem for name in table["image"]]
