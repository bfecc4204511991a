"""What must hold for any labels, splits and slices."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from data_loaders.datasets.labels import Labels
from data_loaders.datasets.splits import complete_splits
from data_loaders.sources.label_values import renamed
from data_loaders.sources.matrices import Reordered, Stacked, Streamed

quick = settings(derandomize=True, deadline=None, max_examples=60)
LABEL_SETS = st.lists(st.sets(st.sampled_from("abcd"), max_size=3), min_size=1, max_size=80)


@quick
@given(sizes=st.lists(st.integers(10, 60), min_size=1, max_size=6), seed=st.integers(0, 99))
def test_a_cut_is_seeded_and_holds_each_class_in_proportion(sizes, seed):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    labels = Labels.from_names([[str(code)] for code in classes])
    splits, _ = complete_splits(None, labels, seed)
    assert (splits == complete_splits(None, labels, seed)[0]).all()
    for name in ("val", "test"):
        counts = np.bincount(classes[splits == name], minlength=len(sizes))
        assert counts.sum() == round(sum(sizes) / 10)
        assert (abs(counts - np.array(sizes) / 10) <= 1.5).all()


@quick
@given(rows=LABEL_SETS, test_rows=st.integers(1, 20))
def test_a_cut_moves_only_training_rows_and_takes_no_class_out_of_train(rows, test_rows):
    labels = Labels.from_names(rows)
    before = np.where(np.arange(len(rows)) < test_rows, "test", "train").astype("U8")
    before[1:test_rows:2] = "database"
    after, _ = complete_splits(before, labels, seed=0)
    assert (after == before)[before != "train"].all() and set(after[before == "train"]) <= {"train", "val"}
    if labels.labelled[before == "train"].sum() >= 10:
        assert (after == before)[~labels.labelled].all()
    assert ((labels[after == "train"].counts() > 0) == (labels[before == "train"].counts() > 0)).all()


@quick
@given(rows=st.integers(20, 200), labelled=st.integers(0, 12), seed=st.integers(0, 99))
def test_unlabelled_rows_are_cut_where_no_labelled_row_can_be_spared(rows, labelled, seed):
    labels = Labels.from_names([[str(row)] for row in range(labelled)] + [[]] * rows)
    splits, _ = complete_splits(None, labels, seed)
    assert (splits == "val").sum() == (splits == "test").sum() == round((rows + labelled) / 10)
    assert (splits[:labelled] == "train").all()
    assert (splits == complete_splits(None, labels, seed)[0]).all()
    assert (splits != complete_splits(None, labels, seed + 1)[0]).any()


@quick
@given(rows=LABEL_SETS, names=st.permutations(["2", "10", "x", "y"]))
def test_renaming_classes_equals_reading_the_new_names(rows, names):
    new_name = dict(zip("abcd", names, strict=True))
    expected = Labels.from_names([[new_name[name] for name in row] for row in rows])
    actual = renamed(Labels.from_names(rows, "abcd"), names)
    assert (actual.classes, actual.names()) == (expected.classes, expected.names())


@quick
@given(cuts=st.sets(st.integers(1, 19)), reads=st.lists(st.tuples(st.integers(0, 19), st.integers(1, 30)), max_size=5))
def test_views_read_as_the_whole_matrix_in_any_order(cuts, reads):
    whole = np.arange(40.0).reshape(20, 2)
    parts = np.split(whole, sorted(cuts))
    order = np.random.default_rng(len(cuts)).permutation(20)
    reordered = Reordered(whole[order], np.argsort(order))
    for view in (Stacked(parts), reordered, Streamed(whole.shape, whole.dtype, lambda: iter(parts))):
        for start, count in reads:
            np.testing.assert_array_equal(view[start : start + count], whole[start : start + count])
