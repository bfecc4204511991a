"""The incremental costs against the objective computed from scratch, and the optimum against IBM's sIB."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import dirichlet_multinomial, entropy
from sib import SIB

from csan_dist.clustering.draw_and_merge import NO_GUIDE, SMOOTHING, Partition, View
from csan_dist.clustering.features import as_distributions
from csan_dist.clustering.kapc import balanced, consensus, kapc


def information(rows, clusters):
    """n I(T;Y), as H(T) + H(Y) - H(T,Y) over the rows that are there."""
    joint = np.array([rows[clusters == t].sum(axis=0, dtype=np.float64) for t in np.unique(clusters)])
    return joint.sum() * (entropy(joint.sum(axis=1)) + entropy(joint.sum(axis=0)) - entropy(joint.ravel()))


def likelihood(guide, clusters, k):
    """Of the guide's labels in their order, so without the multinomial coefficient."""
    total = 0.0
    for t in range(k):
        counts = np.bincount(guide[(clusters == t) & (guide != NO_GUIDE)], minlength=k)
        orders = sum(np.log(np.arange(1, n + 1)).sum() for n in counts) - np.log(np.arange(1, counts.sum() + 1)).sum()
        total += dirichlet_multinomial.logpmf(counts, np.full(k, SMOOTHING), counts.sum()) + orders
    return total


@st.composite
def problems(draw):
    rng, k = np.random.default_rng(draw(st.integers(0, 2**32 - 1))), draw(st.integers(2, 5))
    images, weights = draw(st.integers(k + 1, 24)), {}
    for _ in range(draw(st.integers(1, 2))):
        rows = rng.random((images, draw(st.integers(2, 20))), np.float32) ** draw(st.sampled_from([1, 8]))
        rows[1:] *= rng.random(rows[1:].shape) < draw(st.sampled_from([0.2, 1]))  # Some rows end up empty.
        weights[View(as_distributions(rows))] = draw(st.sampled_from([0.25, 1, 3]))
    guide, strength = rng.integers(NO_GUIDE, k, images), draw(st.sampled_from([0, 0.01, 1]))

    def objective(clusters):
        kept = sum(weight * information(view.rows, clusters) for view, weight in weights.items())
        return kept + strength * likelihood(guide, clusters, k)

    return Partition(weights, rng.permutation(images) % k, k), k, guide, strength, objective


@given(problems())
def test_each_merge_is_the_best_one_and_gains_what_its_cost_says(problem):
    partition, k, guide, strength, objective = problem
    for image in range(len(guide)):
        before = partition.clusters.copy()
        may_move = (before == before[image]).sum() > 1
        choices = range(k) if may_move else [before[image]]
        best = max(objective(np.where(np.arange(len(before)) == image, t, before)) for t in choices)
        _, gain = partition.sweep(np.array([image]), guide, strength)
        assert gain == pytest.approx(objective(partition.clusters) - objective(before), abs=2e-5)
        assert objective(partition.clusters) == pytest.approx(best, abs=1e-4)


@given(problems())
def test_whole_sweeps_gain_what_they_say_and_keep_k_clusters(problem):
    partition, k, guide, strength, objective = problem
    before = objective(partition.clusters)
    gains = [partition.sweep(np.arange(len(guide)), guide, strength)[1] for _ in range(3)]
    assert min(gains) >= 0
    assert sum(gains) == pytest.approx(objective(partition.clusters) - before, abs=1e-4)
    kept = objective(partition.clusters) - strength * likelihood(guide, partition.clusters, k)
    assert partition.information() == pytest.approx(kept, abs=1e-4)
    assert set(partition.clusters) == set(range(k))


def topics(classes, width, words, seed):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(width, 0.5), classes.max() + 1)
    return as_distributions(rng.multinomial(words, shares[classes]).astype(np.float32))


def test_without_guidance_it_reaches_the_objective_of_ibms_sib():
    rows = topics(np.arange(600) % 10, 80, 15, seed=0)
    peer = SIB(8, n_init=4, max_iter=30, tol=0, n_jobs=1, random_state=0).fit(sparse.csr_matrix(rows))
    ours = max((kapc({View(rows): 1}, 8, [seed]) for seed in range(4)), key=lambda start: start.objective)
    assert information(rows, ours.clusters) == pytest.approx(information(rows, peer.labels_), rel=0.01)


def test_two_views_find_classes_that_neither_can_tell_apart_alone():
    classes = np.arange(400) % 4
    weights = balanced([View(topics(classes // 2, 30, 60, seed=1)), View(topics(classes % 2, 30, 60, seed=2))])
    starts = [kapc(weights, 4, [seed]) for seed in range(3)]
    agreed = consensus(weights, 4, starts)
    assert len(set(zip(agreed.clusters, classes, strict=True))) == 4
    kept = sum(weight * information(view.rows, agreed.clusters) for view, weight in weights.items())
    assert agreed.objective == pytest.approx(kept / 400, rel=1e-5)
