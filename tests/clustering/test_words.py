"""Word and tag similarities, against plain computations on WordNet's own files."""

import itertools
import math
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from csan_dist.clustering.features import above_and_below, tag_similarities
from csan_dist.clustering.tags import FUNCTION_WORDS
from csan_dist.clustering.wordnet import locate_wordnet, open_wordnet, word_similarities

# Each is its own stem. Paris has only instance hypernyms, and the last two are no nouns.
WORDS = ["tiger", "lion", "car", "automobile", "beach", "sand", "paris", "city", "polar", "quickly"]
PARTS = ("noun", "verb", "adj", "adv")


@pytest.fixture(scope="module")
def lexicon():
    """Each lemma's senses, and each sense's hypernyms and definition, parsed as WordNet's wndb(5) describes."""
    senses, hypernyms, definitions = {}, {}, {}
    for part in PARTS:
        index, data = (locate_wordnet().join(f"{kind}.{part}").open().read().decode() for kind in ("index", "data"))
        for fields in (line.split() for line in index.splitlines() if line[0] != " "):
            senses.setdefault(fields[0], []).extend((part, offset) for offset in fields[-int(fields[2]) :])
        for pointers, _, gloss in (line.partition("|") for line in data.splitlines() if line[0] != " "):
            hypernyms[part, pointers[:8]] = [("noun", up) for up in re.findall(r"@i? (\d{8}) n", pointers)]
            definitions[part, pointers[:8]] = re.sub(r'"[^"]*"', "", gloss)
    return senses, hypernyms, definitions


def plain_similarity(lexicon, one, other):
    senses, hypernyms, definitions = lexicon
    stems = open_wordnet()._morphy  # The stemmer alone is the library's.

    def commonest(word):
        found = [s for part in PARTS for stem in stems(word, part[0] if part != "adv" else "r") for s in senses[stem]
                 if s[0] == part]  # fmt: skip
        return found[:3]

    def gloss(word):
        words = re.findall("[a-z]+", " ".join(definitions[sense] for sense in commonest(word)).lower())
        return list(filter(None, (open_wordnet().morphy(word) for word in words if word not in FUNCTION_WORDS)))

    def ancestors(sense, steps=0):
        yield sense, steps
        for above in hypernyms[sense]:
            yield from ancestors(above, steps + 1)

    a, b = (Counter(gloss(word) + [w for first in gloss(word) for w in gloss(first)]) for word in (one, other))
    cosine = sum(a[word] * b[word] for word in a) / math.hypot(*a.values()) / math.hypot(*b.values())
    ups = [[up for s in commonest(word) if s[0] == "noun" for up in ancestors(s)] for word in (one, other)]
    paths = [m + n + 1 for (x, m), (y, n) in itertools.product(*ups) if x == y]
    return (cosine - math.log(min(paths) / 32) / math.log(32)) / 2 if paths else cosine


def test_word_similarities_agree_with_a_plain_computation(lexicon):
    expected = [[plain_similarity(lexicon, one, other) for other in WORDS] for one in WORDS]
    np.testing.assert_allclose(word_similarities(WORDS, len(WORDS)), expected, atol=1e-5)
    np.testing.assert_allclose(word_similarities(WORDS, 3), np.array(expected)[:, :3], atol=1e-5)


def test_it_is_wordnet_3_and_relates_what_people_do():
    assert open_wordnet().get_version() == "3.0"
    words = ["tigers", "lion", "car", "automobile", "xqzt", "polar-bear"]
    similar = word_similarities(words, len(words))
    assert similar[2, 3] > similar[0, 1] > similar[0, 2] > 0
    assert similar[5, 1] > similar[5, 2] > 0
    assert similar[4].tolist() == similar[:, 4].tolist() == [0, 0, 0, 0, 1, 0]
    assert word_similarities(["xqzt", "qqq"], 2).tolist() == [[1, 0], [0, 1]]


@given(
    arrays(np.float32, (5, 6), elements=st.integers(0, 2)),
    arrays(np.float32, (3, 4), elements=st.integers(0, 2)),
    arrays(np.float32, (6, 4), elements=st.floats(0, 1, width=32)),
)
def test_tag_similarities_are_equation_two(counts, references, similar):
    def both_ways(ours, theirs):
        a, b = np.repeat(range(6), ours.astype(int)), np.repeat(range(4), theirs.astype(int))
        there = sum(max((similar[i, j] for j in b), default=0) for i in a)
        return (there + sum(max((similar[i, j] for i in a), default=0) for j in b)) / 2

    expected = [[both_ways(ours, theirs) for theirs in references] for ours in counts]
    found = tag_similarities(sparse.csr_array(counts), sparse.csr_array(references), similar)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@given(arrays(np.float32, (6, 3), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_parting_by_sign_keeps_the_differences_between_rows(rows):
    rows[0], rows[1] = 0, -1
    parts = above_and_below(rows.copy())
    assert parts.min() >= 0 and np.isfinite(parts).all() and not parts[0].any()
    present, restored = rows.any(axis=1), 2 * (parts[:, :3].astype(float) - parts[:, 3:])
    centred = rows[present] - rows[present].mean(axis=0, dtype=float)
    np.testing.assert_allclose(restored[present], centred, atol=1e-6 * float(np.abs(rows).max()))
