"""Which searches a report shows, against a plain ranking in NumPy."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from csan_dist.evaluation.protocols import Protocol, Rows, Side
from csan_dist.reports import example_choice
from csan_dist.reports.example_choice import caption_protocols, choose_examples, ranked_gallery
from tests.support import make_captioned, make_dataset


def side(modality, keys):
    return Side(Rows("test", modality, tuple(range(len(keys)))), np.arange(len(keys)), keys[:, None])


@given(st.integers(0, 10_000), st.booleans())
def test_the_ends_are_the_extremes_of_a_plain_ranking(seed, has_baseline):
    rng = np.random.default_rng(seed)
    # No image has class 5, so some queries have nothing to find.
    query_classes, image_classes = rng.integers(0, 6, 20), np.arange(15) % 5
    protocol = Protocol(side("text", query_classes), side("image", image_classes))
    answerable = np.flatnonzero(query_classes < 5)

    def random_model():
        vectors = {"text": rng.normal(size=(20, 3)), "image": rng.normal(size=(15, 3))}
        quality = np.zeros((20, 2))
        for query in answerable:
            scores, is_right = vectors["image"] @ vectors["text"][query], image_classes == query_classes[query]
            quality[query] = is_right[np.argsort(-scores)[:5]].sum(), average_precision_score(is_right, scores)
        return (lambda rows, role: torch.from_numpy(vectors[rows.modality])), quality

    model, quality = random_model()
    baseline, plain = random_model() if has_baseline else (None, np.zeros((20, 2)))
    change = (quality - plain).round(5)
    good = [query for query in answerable if change[query, 1] > 0]
    poor = [query for query in answerable if change[query, 1] < (0 if has_baseline else 1)]

    examples = choose_examples(protocol, model, baseline, 2)
    assert examples.searches == len(answerable)
    assert (examples.improved, examples.harmed) == ((len(good), len(poor)) if has_baseline else (0, 0))
    assert not set(examples.best) & set(examples.worst)
    for chosen, candidates, extreme in ((examples.best, good, max), (examples.worst, poor, min)):
        assert set(chosen) <= set(candidates)
        assert len(set(query_classes[chosen])) == len(chosen)
        if candidates:
            assert tuple(change[chosen[0]]) == extreme(map(tuple, change[candidates]))
    for query in examples.best:
        ranked, is_right = ranked_gallery(protocol, model, query)
        assert is_right.tolist() == (image_classes[ranked] == query_classes[query]).tolist()
        assert is_right[:5].sum() == quality[query, 0]


def test_large_splits_are_sampled_and_a_text_keeps_its_own_image(tmp_path, monkeypatch):
    monkeypatch.setattr(example_choice, "MOST_GALLERY_ITEMS", 20)
    monkeypatch.setattr(example_choice, "MOST_QUERY_ITEMS", 8)
    dataset = make_dataset(tmp_path / "data", pairs=make_captioned(rows=(20, 10, 50, 70)))
    protocols = caption_protocols(dataset, "test")
    assert [one.gallery.rows.split for one in protocols.values()] == ["database", "test"]
    for one in protocols.values():
        assert (len(one.queries.rows.items), len(one.gallery.rows.items), len(one.gallery.keys)) == (8, 20, 20)
        assert len(one.queries.keys) == dataset.vector_counts("test", "text")[list(one.queries.rows.items)].sum()
    assert set(protocols["mean_recall"].queries.owners) <= set(protocols["mean_recall"].gallery.owners)
