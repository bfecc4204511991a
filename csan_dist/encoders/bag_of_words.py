"""Which words of a fixed vocabulary a text holds: the usual feature for tags."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from csan_dist.encoders import BAG_OF_WORDS
from csan_dist.encoders.vectors import unit_rows
from data_loaders.common.errors import UserError

MAX_WORDS = 5000  # Features are stored densely, so this keeps a row at 20 kB.


class BagOfWords:
    """An encoder of texts with one column for each word.

    Args:
        vocabulary: The words, in the order of their columns.
    """

    def __init__(self, vocabulary: Sequence[str]) -> None:
        self.record: dict[str, Any] = {"name": BAG_OF_WORDS, "modality": "text", "vocabulary": list(vocabulary)}
        self._columns = {word: column for column, word in enumerate(vocabulary)}

    @classmethod
    def fit(cls, texts: Iterable[str]) -> BagOfWords:
        """The encoder whose vocabulary is the `MAX_WORDS` words that occur in the most texts.

        Args:
            texts: The training texts.
        """
        counts = Counter(word for text in texts for word in words_of(text))
        if not counts:
            raise UserError("The training texts hold no words to make a vocabulary from.")
        return cls(sorted(sorted(counts, key=lambda word: (-counts[word], word))[:MAX_WORDS]))

    def encode(self, items: Sequence[str]) -> np.ndarray:
        """See `Encoder.encode`."""
        present = np.zeros((len(items), len(self._columns)), dtype=np.float32)
        for row, text in enumerate(items):
            present[row, [self._columns[word] for word in words_of(text) if word in self._columns]] = 1
        return unit_rows(present)


def words_of(text: str) -> set[str]:
    """The distinct words of a text, in lower case.

    Args:
        text: A caption or a list of tags.
    """
    # Cut at spaces and punctuation. `\w+` would also cut at the vowel signs of Indic scripts.
    folded = unicodedata.normalize("NFKC", text).casefold()
    return {word.strip("'-") for word in re.split(r"""[\s,;:.!?|/"#()\[\]{}\u3001\u3002]+""", folded)} - {""}
