"""Which words of a fixed vocabulary a text holds: the usual feature for tags."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from csan_dist.encoders import BAG_OF_WORDS
from csan_dist.encoders.vectors import unit_rows
from data_loaders.common.errors import UserError

MAX_WORDS = 5000  # Features are stored densely, so this keeps a row at 20 kB.
# Thai, Lao, Myanmar, Khmer, kana and Chinese characters, which are written without spaces between words.
_UNSPACED = re.compile(r"([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]+)")


class BagOfWords:
    """An encoder of texts with one column for each word.

    Args:
        vocabulary: The words, in the order of their columns.
        splits_unspaced: See `words_of`. The record names it only if it is true, so that other records stay equal.
    """

    precision = "float32"

    def __init__(self, vocabulary: Sequence[str], *, splits_unspaced: bool = False) -> None:
        self.record: dict[str, Any] = {"name": BAG_OF_WORDS, "modality": "text", "vocabulary": list(vocabulary)}
        if splits_unspaced:
            self.record["splits_unspaced"] = True
        self._splits_unspaced = splits_unspaced
        self._columns = {word: column for column, word in enumerate(vocabulary)}

    @classmethod
    def fit(cls, texts: Iterable[str]) -> BagOfWords:
        """The encoder whose vocabulary is the `MAX_WORDS` words that occur in the most texts.

        Args:
            texts: The training texts.
        """
        counts = Counter(word for text in texts for word in words_of(text, splits_unspaced=True))
        if not counts:
            raise UserError("The training texts hold no words to make a vocabulary from.")
        vocabulary = sorted(sorted(counts, key=lambda word: (-counts[word], word))[:MAX_WORDS])
        return cls(vocabulary, splits_unspaced=any(map(_UNSPACED.search, counts)))

    def encode(self, items: Iterable[str]) -> np.ndarray:
        """See `Encoder.encode`."""
        texts = list(items)
        present = np.zeros((len(texts), len(self._columns)), dtype=np.float32)
        for row, text in enumerate(texts):
            present[row, self._known_columns(text)] = 1
        return unit_rows(present)

    def unreadable(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.unreadable`."""
        return [not self._known_columns(text) for text in texts]

    def too_long(self, texts: Sequence[str]) -> list[bool]:
        """See `TextReader.too_long`. A bag of words takes any length."""
        return [False] * len(texts)

    def _known_columns(self, text: str) -> list[int]:
        words = words_of(text, splits_unspaced=self._splits_unspaced)
        return [self._columns[word] for word in words if word in self._columns]


def words_of(text: str, *, splits_unspaced: bool = False) -> set[str]:
    """The distinct words of a text, in lower case.

    Args:
        text: A caption or a list of tags.
        splits_unspaced: Whether, in a script without spaces, each character and each two neighbours count as a word.
    """
    # Cut at spaces and punctuation. `\w+` would also cut at the vowel signs of Indic scripts.
    folded = unicodedata.normalize("NFKC", text).casefold()
    if splits_unspaced:
        folded = _UNSPACED.sub(lambda run: " ".join(["", *run[0], *map("".join, pairwise(run[0])), ""]), folded)
    return {word.strip("'-") for word in re.split(r"""[\s,;:.!?|/"#()\[\]{}\u3001\u3002]+""", folded)} - {""}
