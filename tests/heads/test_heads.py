"""The heads' closed forms against independent implementations, and each head on each method."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

from csan_dist.heads import HEADS
from csan_dist.heads.calibration import fit_blend
from csan_dist.heads.closed_forms import ClosedForms
from csan_dist.methods import METHODS
from csan_dist.methods.base import Sample
from csan_dist.methods.settings import Shape
from csan_dist.models.scoring import score_model
from tests.support import make_items, trained

PAIRS = make_items()
IMAGE, TEXT = (torch.tensor(view[:150]) for view in (PAIRS.image, PAIRS.text))
CLASSES = PAIRS.labels.codes[:150, 0]


def sample_of(rows, keeps_length):
    features = {"image": IMAGE[:rows], "text": TEXT[:rows]}
    labels = torch.eye(4)[CLASSES[:rows]]
    return Sample(features, labels, single=features, keeps_length=dict.fromkeys(features, keeps_length))


def test_the_kernel_path_is_kernel_ridge_regression():
    forms, labels = ClosedForms(Shape({"image": 12, "text": 7}, 4, False, 100)), torch.eye(4)[CLASSES]
    forms.fit(sample_of(100, keeps_length=False))
    moments = (IMAGE[:100].T @ IMAGE[:100]).double().numpy() / 100
    points = IMAGE.numpy() @ scipy.linalg.fractional_matrix_power(moments + moments.trace() / 12 * np.eye(12), -0.25)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    oracle = KernelRidge(alpha=0.5, kernel="rbf", gamma=2.5).fit(points[:100], labels[:100] - labels[:100].mean(dim=0))
    np.testing.assert_allclose(forms(IMAGE[100:], "image")[0][0], oracle.predict(points[100:]), atol=1e-4)


def test_the_blend_minimises_log_loss():
    generator, labels = torch.Generator().manual_seed(0), torch.eye(4)[torch.arange(4000) % 4]
    scores = (labels[..., None] + torch.randn(4000, 4, 2, generator=generator)) * torch.tensor([0.01, 30])

    def log_loss(weights):
        return torch.nn.functional.cross_entropy(scores.double() @ torch.tensor(weights), labels.double()).item()

    best = scipy.optimize.minimize(log_loss, [50, 0.01], method="Nelder-Mead").x
    np.testing.assert_allclose(fit_blend(scores, labels), best, rtol=0.01)


@pytest.mark.parametrize("rows", [76, 150])  # Two of the four classes, and all of them.
def test_the_linear_path_is_logistic_regression(rows):
    forms = ClosedForms(Shape({"image": 12, "text": 7}, 4, False, rows))
    forms.fit(sample_of(rows, keeps_length=True))
    oracle = LogisticRegression(tol=1e-8).fit(TEXT[:rows].numpy(), CLASSES[:rows])
    ours = forms(TEXT, "text")[0][1][:, oracle.classes_].softmax(dim=1)
    np.testing.assert_allclose(ours, oracle.predict_proba(TEXT.numpy()), atol=0.02)


def test_the_hubness_head_subtracts_each_items_mean_score_for_its_nearest_training_queries(dataset):
    model = trained(dataset, "cca", head="hubness")[1]
    chain = model.chain
    own = {
        m: chain.embedder.vectors(chain.embedder.represent(chain.scalers[m](torch.tensor(x)), m), m, "query").numpy()
        for m, x in {"image": PAIRS.image, "text": PAIRS.text}.items()
    }
    hubness = np.sort(own["image"][190:] @ own["text"][:150].T)[:, -17:-1].mean(axis=1)
    expected = own["text"][200] @ own["image"][190:].T - chain.head.penalty.item() * hubness
    scores = model.embed(PAIRS.image[190:], "image", "gallery") @ model.embed(PAIRS.text[200], "text")
    np.testing.assert_allclose(scores - scores.mean(), expected - expected.mean(), atol=1e-5)


@pytest.mark.parametrize("head", [head for head in HEADS if head != "none"])
@pytest.mark.parametrize("method", METHODS)
def test_any_method_takes_any_head(dataset, method, head):
    history, model, _ = trained(dataset, method, head=head, epochs=4, kernel="off")
    scores = score_model(model, dataset, "val")
    assert isinstance(model.chain.head, HEADS[head])
    assert scores.map == pytest.approx(max(epoch.val_map for epoch in history), abs=2e-3)
    assert scores.map > scores.chance + 0.05
