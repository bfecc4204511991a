"""How alike two words are, by WordNet 3.0: by their glosses, and for nouns also by their distance (Eq. 1)."""

import functools
import io
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import nltk
import numpy as np
from nltk.corpus.reader.wordnet import NOUN, Synset, WordNetCorpusReader
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer
from sklearn.preprocessing import normalize

from csan_dist.clustering.tags import FUNCTION_WORDS
from data_loaders.common.errors import UserError

DEBIAN_FOLDER = Path("/usr/share/wordnet")
SENSES = 3
"""A word stands for its commonest senses. With all of them, a tiger is a fierce person."""
DEPTH = 16
"""The depth of the noun hierarchy, which scales path lengths in Eq. 1."""
# Path lengths are stored as bytes, and the largest stands for none.
_NO_PATH = 255
# WordNet 3.0 sorts its senses into this many lexicographer files.
_LEXICOGRAPHER_FILES = 45


class _Reader(WordNetCorpusReader):
    """Also reads Debian's copy, which lacks two files that we have no use for."""

    def open(self, file: str) -> Any:
        if file != "lexnames":
            return super().open(file)
        return io.StringIO("".join(f"{number} unnamed 0\n" for number in range(_LEXICOGRAPHER_FILES)))

    def map_wn(self, version: str = "wordnet") -> None:
        return None


def locate_wordnet() -> nltk.data.PathPointer:
    """Find WordNet among NLTK's data or in Debian's folder, or say how to install it.

    Returns:
        Its place, as NLTK's readers take it.
    """
    if str(DEBIAN_FOLDER) not in nltk.data.path:
        nltk.data.path.append(str(DEBIAN_FOLDER))  # NLTK reads from no other places than these.
    for resource in ("corpora/wordnet", "corpora/wordnet.zip/wordnet/"):
        with suppress(LookupError):
            return nltk.data.find(resource)
    if (DEBIAN_FOLDER / "data.noun").is_file():
        return nltk.data.FileSystemPathPointer(str(DEBIAN_FOLDER))
    raise UserError(
        "WordNet is not installed. Run `sudo apt-get install wordnet-base`, or give NLTK its `wordnet` corpus.\n"
        "--expansion none clusters the tags without it."
    )


@functools.cache
def open_wordnet() -> WordNetCorpusReader:
    """Open WordNet, once.

    Returns:
        NLTK's reader of it.
    """
    with warnings.catch_warnings(action="ignore"):  # NLTK warns that other languages are not available.
        return _Reader(locate_wordnet(), None)


@functools.cache
def senses(word: str) -> list[Synset]:
    """Look a word up. WordNet finds the stem of an inflected word, and joins the words of a compound by underscores.

    Args:
        word: A tag word.

    Returns:
        Its commonest senses, nouns first, or none if WordNet lacks it.
    """
    wordnet = open_wordnet()
    found = wordnet.synsets(word) or wordnet.synsets(word.replace("-", "_")) or wordnet.synsets(word.replace("-", ""))
    return list(found[:SENSES])


def word_similarities(words: Sequence[str], columns: int) -> np.ndarray:
    """Compute how alike words are. A word that WordNet lacks is similar only to itself.

    Args:
        words: The tag words.
        columns: How many of the first words to compare each word with.

    Returns:
        Similarities from 0 to 1, with shape (len(words), columns).
    """
    similar = _gloss_cosines(words, columns)
    nodes = _path_lengths(words, columns)
    both_nouns = nodes < _NO_PATH
    concept = 1 - np.log(np.minimum(nodes[both_nouns], 2 * DEPTH), dtype=np.float32) / np.float32(np.log(2 * DEPTH))
    similar[both_nouns] = (similar[both_nouns] + concept) / 2
    np.fill_diagonal(similar, 1)
    return similar.clip(0, 1)


def _gloss_words(word: str) -> Counter[str]:
    glosses = " ".join(sense.definition() for sense in senses(word)).lower()
    return Counter(filter(None, map(_stem, re.findall(r"[a-z]+", glosses))))


@functools.cache
def _stem(word: str) -> str | None:
    return None if word in FUNCTION_WORDS else open_wordnet().morphy(word)


def _gloss_cosines(words: Sequence[str], columns: int) -> np.ndarray:
    """A word's vector counts the words of its glosses, and the words of their glosses."""
    first = [_gloss_words(word) for word in words]
    explained = sorted(set().union(*first))
    if not explained:
        return np.zeros((len(words), columns), np.float32)
    counter = DictVectorizer(dtype=np.float32)
    counts = sparse.csr_array(counter.fit_transform([*first, *map(_gloss_words, explained)]))
    level_one, of_explained = counts[: len(words)], counts[len(words) :]
    vectors = normalize(level_one + level_one[:, [counter.vocabulary_[word] for word in explained]] @ of_explained)
    return np.asarray((vectors @ vectors[:columns].T).toarray())


def _path_lengths(words: Sequence[str], columns: int) -> np.ndarray:
    """The nodes on the shortest way from a noun sense of one word, up to a shared hypernym, and down to the other."""
    below: dict[Synset, dict[int, int]] = defaultdict(dict)
    for row, word in enumerate(words):
        level, steps = {sense for sense in senses(word) if sense.pos() == NOUN}, 0
        while level:
            for concept in level:
                below[concept].setdefault(row, steps)
            level = {up for concept in level for up in concept.hypernyms() + concept.instance_hypernyms()}
            steps += 1
    nodes = np.full((len(words), columns), _NO_PATH, np.uint8)
    for steps_of in below.values():
        rows, climbs = np.array(list(steps_of)), np.array(list(steps_of.values()), np.uint8)
        block = np.ix_(rows, rows[rows < columns])
        nodes[block] = np.minimum(nodes[block], climbs[:, None] + climbs[rows < columns] + 1)
    return nodes
