import itertools
import tempfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, ndcg_score

from csan_dist import UserError, mean_average_precision
from csan_dist.evaluation import ranking
from csan_dist.evaluation.evaluator import score_split
from csan_dist.evaluation.judgements import score_judged
from csan_dist.evaluation.protocols import Protocols
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels
from tests.evaluation import brute_force
from tests.evaluation.brute_force import average_precision as plain_average_precision
from tests.support import make_dataset


def one_query(scores, relevant, k=None):
    return mean_average_precision([[1.0]], np.array(scores, float)[:, None], [1], np.array(relevant, int), k)


def scored(items, share_products=True, cutoffs=()):
    with tempfile.TemporaryDirectory() as scratch:
        dataset = make_dataset(f"{scratch}/data", pairs=items)
        plain = brute_force.plain_vectors(dataset)
        vectors = (lambda rows, role: plain(rows, "query")) if share_products else plain
        return score_split(vectors, Protocols(dataset, "test"), "", cutoffs)


def every_order(scores):
    """Each ranking that is sorted by score, as item numbers."""
    orders = itertools.permutations(range(len(scores)))
    return [order for order in orders if all(scores[a] >= scores[b] for a, b in itertools.pairwise(order))]


@pytest.mark.parametrize(
    ("scores", "relevant", "k", "expected"),
    [
        ([3, 2, 1], [1, 0, 1], None, 5 / 6),
        ([3, 2, 1], [1, 0, 0], None, 1),
        ([5, 4, 3, 2, 1], [1, 0, 0, 0, 1], 3, 1),
        ([5, 4, 3, 2, 1], [0, 0, 0, 0, 1], 3, 0),
        ([1, 0, -1], [1, 0, 1], None, 5 / 6),
        ([1, 1], [1, 0], None, 0.75),
        ([3, 2, 1], [1, 0, 1], 1000, 5 / 6),
    ],
)
def test_worked_examples(scores, relevant, k, expected):
    assert one_query(scores, relevant, k) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(-1, 1), st.booleans()), min_size=1, max_size=6), st.none() | st.integers(1, 7))
def test_ties_give_the_mean_over_their_orders(items, k):
    scores, relevant = map(list, zip(*items, strict=True))
    relevant[0] = True
    expected = np.mean([plain_average_precision([relevant[i] for i in order[:k]]) for order in every_order(scores)])
    assert one_query(scores, relevant, k) == pytest.approx(expected, abs=1e-12)


@given(st.integers(0, 10_000), st.integers(2, 5))
def test_every_measure_of_a_tied_split_matches_brute_force(seed, size):
    rng = np.random.default_rng(seed)
    vectors = {modality: rng.integers(-1, 2, (size, 2)).astype(np.float32) for modality in ("image", "text")}
    hot = np.eye(3)[rng.integers(0, 3, size)] + (rng.random((size, 3)) < 0.2)
    labels = Labels.from_indicators(hot)
    items = Items(vectors["image"], vectors["text"], labels, list(map(str, range(size))), np.full(size, "test"))
    got = scored(items, share_products=seed % 2, cutoffs=[2])

    relevant = hot @ hot.T > 0
    orders = [np.array(every_order(row)) for row in vectors["text"] @ vectors["image"].T]
    hits = [relevant[query][orders[query]] for query in range(size)]
    precision = np.array([np.mean([plain_average_precision(row) for row in rows]) for rows in hits])
    found = np.array([rows.cumsum(axis=1).mean(axis=0) for rows in hits])
    shuffles = list(itertools.permutations(range(size)))
    assert got.map_t2i == pytest.approx(precision.mean())
    assert got.t2i.map_at[2] == pytest.approx(
        np.mean([np.mean([plain_average_precision(r[:2]) for r in h]) for h in hits])
    )
    assert got.t2i.pair_recall_at[1] == pytest.approx(np.mean([(orders[q][:, 0] == q).mean() for q in range(size)]))
    assert got.t2i.map_per_class == pytest.approx(
        {str(c): precision[hot[:, c] > 0].mean() for c in range(3) if hot[:, c].any()}
    )
    assert got.t2i.curve.scope == list(range(1, size + 1))
    assert got.t2i.curve.precision == pytest.approx(found.mean(axis=0) / np.arange(1, size + 1))
    assert got.t2i.curve.recall == pytest.approx((found / relevant.sum(axis=1, keepdims=True)).mean(axis=0))
    assert got.chance == pytest.approx(
        np.mean([plain_average_precision(r[list(o)]) for r in relevant for o in shuffles])
    )


@pytest.mark.parametrize("multi_label", [False, True])
def test_matches_scikit_learn_where_nothing_ties(multi_label, monkeypatch):
    monkeypatch.setattr(ranking, "SCORES_AT_ONCE", 2000)
    monkeypatch.setattr(ranking, "RELEVANT_AT_ONCE", 500)
    rng = np.random.default_rng(0)
    queries, gallery = rng.normal(size=(70, 9)), rng.normal(size=(300, 9))
    hot = np.eye(5)[rng.integers(0, 5, 370)] + multi_label * (rng.random((370, 5)) < 0.2)
    labels = hot if multi_label else np.array(list("abcde"))[hot.argmax(axis=1)]
    rows = zip(hot[:70] @ hot[70:].T > 0, queries @ gallery.T, strict=True)
    expected = np.mean([average_precision_score(relevant, scores) for relevant, scores in rows])
    assert mean_average_precision(queries, gallery, labels[:70], labels[70:]) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("k", [None, 50])
def test_constant_vectors_score_chance_on_a_sorted_gallery(k):
    vectors = np.tile(np.random.default_rng(0).normal(size=301).astype(np.float32), (203, 1))
    labels = np.sort(np.arange(203) % 7)
    shuffles = np.random.default_rng(1).permuted(np.tile(labels == 0, (3000, 1)), axis=1)
    chance = np.mean([plain_average_precision(hits[:k]) for hits in shuffles])
    assert mean_average_precision(vectors, vectors, labels, labels, k, exclude_self=False) == pytest.approx(
        chance, abs=0.005
    )


def test_a_query_with_no_relevant_item_is_left_out():
    assert mean_average_precision([[1], [1]], [[2], [1]], ["a", "z"], ["b", "a"]) == 0.5
    assert mean_average_precision([[1], [1]], [[2], [1]], ["a", "z"], ["b", "a"], k=2) == 0.5


def test_labels_as_a_row_or_a_column_and_a_single_query():
    assert mean_average_precision([1.0, 0.0], [[2, 0], [1, 0]], 7, [[3], [7]]) == 0.5
    assert mean_average_precision([[1.0]], [[2], [1]], [[7]], [[3, 7]]) == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1]], [[1]], [0], [0], 0), "at least 1"),
        (([[1]], [[1]], [0], [0], -1), "at least 1"),
        (([[1]], [[1, 2]], [0], [0]), "equally wide"),
        (([[np.nan]], [[1]], [0], [0]), "NaN"),
        (([[1]], [[1], [2]], [0], [0, 1, 2]), "2 gallery vectors"),
        (([[1]], [[1], [2]], [[0, 1]], np.eye(3)[:2]), "differ in width"),
        (([[1]], [[1]], [0], [1]), "undefined"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(UserError, match=message):
        mean_average_precision(*arguments)


def test_memory_does_not_hold_all_scores(monkeypatch):
    monkeypatch.setattr(ranking, "SCORES_AT_ONCE", 1 << 18)
    monkeypatch.setattr(ranking, "RELEVANT_AT_ONCE", 1 << 14)
    vectors, labels = np.random.default_rng(0).normal(size=(3000, 4)), np.arange(3000) % 20
    sizes = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Watch():
        mean_average_precision(vectors, vectors, labels, labels)
    assert 1 << 17 < max(sizes) <= 1 << 18


@given(st.integers(0, 10_000), st.integers(2, 9), st.sampled_from([0, 3, 7]))
def test_captions_lone_items_and_a_database_match_brute_force(seed, test, database):
    items = brute_force.tied_items(seed, test, database)
    got, expected = scored(items, share_products=seed % 2), brute_force.scores(items)
    assert got.model_dump(include=set(expected)) == pytest.approx(expected, abs=1e-12)
    for measure, parts in got.samples.items():
        assert np.mean(list(parts.values())) == pytest.approx(getattr(got, measure))


@pytest.mark.parametrize("k", [None, 3, 99])
def test_a_set_that_queries_itself_does_not_find_itself(k, monkeypatch):
    monkeypatch.setattr(ranking, "SCORES_AT_ONCE", 100)
    rng = np.random.default_rng(0)
    vectors, labels = rng.integers(-1, 2, (20, 3)), np.arange(20) % 4
    others = [(np.delete(vectors, row, axis=0), labels[row], np.delete(labels, row)) for row in range(20)]
    expected = np.mean([mean_average_precision(vector, *rest, k) for vector, rest in zip(vectors, others, strict=True)])
    assert mean_average_precision(vectors, vectors.copy(), labels, labels, k) == pytest.approx(expected)


@given(st.integers(0, 10_000))
def test_judged_queries_match_scikit_learns_ndcg_under_ties(seed):
    rng = np.random.default_rng(seed)
    queries, gallery = (torch.tensor(rng.integers(-2, 3, (rows, 2)), dtype=torch.float32) for rows in (3, 25))
    grades = rng.integers(0, 4, (3, 25)) * (rng.random((3, 25)) < 0.5)
    grades[:, 0] = 1
    figures = score_judged(queries, gallery, [dict(enumerate(row.tolist())) for row in grades])
    scores = (queries @ gallery.T).numpy()
    assert np.mean(figures["ndcg_at_10"]) == pytest.approx(ndcg_score(grades, scores, k=10))
    for row, precision in enumerate(figures["precision_at_10"]):
        tenth = np.sort(scores[row])[-10]
        above, level = scores[row] > tenth, scores[row] == tenth
        hits = (grades[row, above] > 0).sum() + (10 - above.sum()) * (grades[row, level] > 0).mean()
        assert precision == pytest.approx(hits / 10)
