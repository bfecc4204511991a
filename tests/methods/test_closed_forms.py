"""The closed-form methods and parts, against independent implementations."""

import dataclasses

import numpy as np
import pytest
import torch
from sklearn.cross_decomposition import CCA
from sklearn.linear_model import LogisticRegression

from csan_dist.methods.layers import gram
from csan_dist.models.scoring import score_model
from tests.support import make_dataset, make_items, trained

PAIRS = make_items()
IMAGE, TEXT = (torch.tensor(view[:150]) for view in (PAIRS.image, PAIRS.text))
CLASSES = PAIRS.labels.codes[:150, 0]


def test_gram_is_the_plain_product():
    rows = torch.randn(9, 1100, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(gram(rows), rows.T @ rows)


def test_cca_finds_scikit_learns_components_weighted_by_correlation(dataset):
    embedder = trained(dataset, "cca", "paper", ridge=1e-9, components=4)[1].chain.embedder
    theirs = (
        CCA(4, tol=1e-12, max_iter=20_000).fit(IMAGE.double(), TEXT.double()).transform(IMAGE.double(), TEXT.double())
    )
    ours = embedder.represent(IMAGE, "image").numpy(), embedder.represent(TEXT, "text").numpy()
    for k in range(4):
        for our_view, their_view in zip(ours, theirs, strict=True):
            assert abs(np.corrcoef(our_view[:, k], their_view[:, k])[0, 1]) == pytest.approx(1, abs=1e-4)
            assert our_view[:, k].std() == pytest.approx(np.corrcoef(theirs[0][:, k], theirs[1][:, k])[0, 1], abs=1e-4)


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_cca_is_finite_on_topic_vectors_that_sum_to_one(tmp_path, recipe):
    topics = torch.tensor(PAIRS.text).softmax(dim=1).numpy()
    dataset = make_dataset(tmp_path / "topics", pairs=dataclasses.replace(PAIRS, text=topics))
    scores = score_model(trained(dataset, "cca", recipe)[1], dataset, "test")
    assert scores.map > scores.chance + 0.1


def smdcr_objective(maps, direction, pairing, eta, ridge):
    views, labels = (IMAGE.double(), TEXT.double()), torch.eye(4)[CLASSES]
    parts = maps[:12], maps[12:]
    projected = [view @ part for view, part in zip(views, parts, strict=True)]
    total = pairing * (projected[0] - projected[1]).square().sum()
    total = total + (1 - pairing) * (projected[direction] - labels).square().sum()
    for view, part in zip(views, parts, strict=True):
        total = total + eta * view.square().sum(dim=0).mean().sqrt() * part.norm(dim=1).sum()
        total = total + ridge * view.square().sum(dim=1).mean() * part.square().sum()
    return total / 150


@pytest.mark.parametrize("eta", [0, 0.05])
def test_smdcr_never_rises_and_ends_stationary(dataset, eta, monkeypatch):
    monkeypatch.setattr("csan_dist.methods.smdcr._SETTLED_CHANGE", 1e-13)
    settings = {"pairing": 0.4, "eta": eta, "ridge": 0.1}
    history, _, state = trained(dataset, "smdcr", "paper", epochs=60, **settings)
    assert len(history) > 2 if eta else len(history) == 2
    for direction, name in enumerate(("objective_image", "objective_text")):
        values = [epoch.losses[name] for epoch in history]
        assert np.diff(values).max() < 1e-9
        maps = state["solver.embedder.maps"][direction].double().requires_grad_()
        objective = smdcr_objective(maps, direction, **settings)
        assert objective.item() == pytest.approx(values[-1], rel=1e-5)
        kept = maps.norm(dim=1) > 1e-3  # A dropped feature sits in the penalty's kink, which has no gradient.
        assert torch.autograd.grad(objective, maps)[0][kept].abs().max() < 1e-4


def test_smdcr_drops_features_that_carry_nothing(tmp_path):
    noise = np.random.default_rng(0).normal(size=(len(PAIRS.ids), 8)).astype(np.float32)
    dataset = make_dataset(tmp_path / "noisy", pairs=dataclasses.replace(PAIRS, image=np.hstack([PAIRS.image, noise])))
    lengths = trained(dataset, "smdcr", "paper", eta=1)[2]["solver.embedder.maps"][0].norm(dim=1)
    assert lengths[12:20].max() < 0.01 * lengths[:12].max()


def test_smdcr_gives_unlabelled_rows_their_classes(tmp_path):
    dataset = make_dataset(tmp_path / "few", rows=(300, 40, 40), dims=(40, 30), unlabelled=270)
    history, _, state = trained(dataset, "smdcr", scaling="none")
    pairs = make_items(rows=(300, 40, 40), dims=(40, 30))
    joined, classes = np.hstack([pairs.image, pairs.text])[:300], pairs.labels.codes[:300, 0]
    np.testing.assert_allclose(state["solver.centres"], [joined[classes == c].mean(axis=0) for c in range(4)], atol=0.1)
    assert len(history) < 8


def test_sm_converges_to_scikit_learns_logistic_regression(dataset):
    _, model, state = trained(dataset, "sm", scaling="centre", epochs=400, patience=400, batch_size=150, lr=0.01)
    rows = model.chain.scalers["text"](TEXT)
    unit = (rows / rows.norm(dim=1, keepdim=True)).numpy()
    expected = LogisticRegression(C=1 / 0.3, tol=1e-8).fit(unit, CLASSES).predict_proba(unit)
    prefix = "objective.embedder."
    model.chain.embedder.load_state_dict(
        {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}
    )
    np.testing.assert_allclose(model.embed(TEXT.numpy(), "text"), expected, atol=2e-3)
