"""Scaling keeps what the features say, whatever their unit, width or length."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from csan_dist import UserError, mean_average_precision
from csan_dist.models.scaling import Scaler, find_outlier
from csan_dist.models.scoring import score_model
from data_loaders.datasets.items import Items
from data_loaders.datasets.labels import Labels
from tests.support import make_dataset, make_items, trained

PAIRS = make_items()
IMAGE = torch.tensor(PAIRS.image[:150])
CLASSES = np.arange(1000) % 5
SPLITS = np.repeat(["train", "val", "test"], [600, 100, 300])


def scaled(features):
    scaler = Scaler(features.shape[1])
    scaler.fit(features, torch.eye(4)[PAIRS.labels.codes[: len(features), 0]])
    return scaler(features)


@given(st.integers(-25, 25), st.sampled_from(["signed", "counts"]))
def test_scaling_does_not_depend_on_the_unit(exponent, kind):
    features = (IMAGE if kind == "signed" else IMAGE.relu().round()).clone()
    features[0], features[:, 1] = 0, 0
    torch.testing.assert_close(scaled(features * 10.0**exponent), scaled(features), atol=1e-4, rtol=0)


def test_columns_in_different_units_count_alike():
    spread = scaled(IMAGE * torch.logspace(-3, 3, 12)).std(dim=0)
    assert spread.max() < 1.5 * spread.min()


def test_scaling_constant_features_stays_finite():
    assert scaled(torch.zeros(20, 3)).isfinite().all()
    assert scaled(torch.ones(20, 3)).isfinite().all()


def class_in_the_length(rng, width):
    return np.abs(rng.normal(size=(len(CLASSES), width))) * 1.6 ** CLASSES[:, None]


def blobs_on_a_diagonal(rng, width):
    return CLASSES[:, None] + 0.25 * width**0.5 * rng.normal(size=(len(CLASSES), width))


@pytest.mark.parametrize(
    ("make", "widths"), [(class_in_the_length, (16, 60)), (blobs_on_a_diagonal, (1, 2)), (blobs_on_a_diagonal, (6, 6))]
)
def test_the_default_keeps_up_with_a_standardised_logistic_regression(tmp_path, make, widths):
    rng, train, test = np.random.default_rng(0), SPLITS == "train", SPLITS == "test"
    views = [make(rng, width).astype(np.float32) for width in widths]
    regression = make_pipeline(StandardScaler(), LogisticRegression())
    posteriors = [regression.fit(view[train], CLASSES[train]).predict_proba(view[test]) for view in views]
    theirs = np.mean([mean_average_precision(*p, CLASSES[test], CLASSES[test]) for p in (posteriors, posteriors[::-1])])
    labels = Labels.from_names([[str(code)] for code in CLASSES])
    items = Items(*views, labels, list(map(str, range(len(CLASSES)))), SPLITS)
    dataset = make_dataset(tmp_path / "data", 1 << 20, items)
    assert score_model(trained(dataset, "csan")[1], dataset, "test").map > theirs - 0.01


@pytest.mark.parametrize(("value", "every"), [(1e25, 999), (9.97e36, 40), (-9999, 999), (-9999, 3)])
def test_a_fill_value_is_refused_by_its_row(tmp_path, value, every):
    image = PAIRS.image.copy()
    image[17::every, 5] = value
    with pytest.raises(UserError, match=r"row 17 of train \(id 'id17'\) holds .* in image column 5"):
        trained(make_dataset(tmp_path / "data", pairs=dataclasses.replace(PAIRS, image=image)), "csan")


@given(st.integers(0, 999), st.sampled_from(["lognormal", "counts", "rectified"]))
def test_heavy_tails_and_rare_values_are_not_taken_for_fill_values(seed, kind):
    rng, shape = np.random.default_rng(seed), (300, 40)
    values = {
        "lognormal": rng.lognormal(0, 1.5, shape),
        "counts": rng.zipf(3, shape) * (rng.random(shape) < rng.random(40) ** 3),
        "rectified": rng.normal(rng.uniform(-3, 1, 40), size=shape).clip(min=0) * 10 ** rng.uniform(-1, 1, 40),
    }
    assert find_outlier(torch.tensor(values[kind], dtype=torch.float32)) is None


@pytest.mark.parametrize("modality", ["image", "text"])
def test_a_huge_value_in_a_test_row_spoils_only_that_row(dataset, modality):
    model, features = trained(dataset, "csan", epochs=2)[1], getattr(PAIRS, modality)[-5:].copy()
    clean = model.embed(features, modality)
    features[0, 3] = 3e38
    np.testing.assert_allclose(model.embed(features, modality)[1:], clean[1:], atol=1e-6)


def test_a_shared_space_loses_half_of_its_mean():
    rows = np.random.default_rng(0).normal(1, 1, (50, 12)).astype(np.float32)
    scaler = Scaler(12)
    scaler.fit_centre(torch.from_numpy(rows))
    expected = normalize(normalize(rows) - normalize(rows).mean(axis=0) / 2)
    np.testing.assert_allclose(normalize(scaler(torch.from_numpy(rows)).numpy()), expected, atol=1e-5)
