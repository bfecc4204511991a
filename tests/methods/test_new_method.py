import dataclasses
from pathlib import Path

import csan_dist
from csan_dist.methods import METHODS
from csan_dist.models.scoring import score_model
from tests.methods import example_method
from tests.support import make_captioned, make_dataset, trained


def test_the_documented_example_trains_registers_and_searches(dataset, storage, tmp_path, monkeypatch):
    assert Path(example_method.__file__).read_text() in (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text()
    monkeypatch.setitem(METHODS, "contrastive", example_method.METHOD)
    result = csan_dist.train(dataset.location.path, method="contrastive", settings={"lr": 0.02}, storage=storage)
    assert result.test.map > result.test.chance + 0.2
    csan_dist.build_index(result.model_uri, dataset.location.path, tmp_path / "index", storage=storage)
    assert csan_dist.search(tmp_path / "index", id="id0", modality="image").results[0].label == "class 0"


def test_the_documented_example_trains_without_labels(tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "contrastive", example_method.METHOD)
    dataset = make_dataset(tmp_path / "data", pairs=make_captioned(shared=False, labelled=False))
    scores = score_model(trained(dataset, "contrastive", lr=0.02)[1], dataset, "test")
    assert scores.map is None and scores.mean_recall > 4 * scores.chance_recall


def test_frozen_parameters_stay_as_they_are(dataset, monkeypatch):
    initial = {}

    def half_frozen(settings, shape):
        embedder = example_method.Projections(settings, shape)
        embedder.linear["image"].requires_grad_(False)
        for name, tensor in embedder.state_dict().items():
            initial.setdefault(name, tensor.clone())
        return embedder

    monkeypatch.setitem(METHODS, "contrastive", dataclasses.replace(example_method.METHOD, embedder=half_frozen))
    state = trained(dataset, "contrastive", epochs=3)[2]
    unchanged = {name for name, tensor in initial.items() if state[f"best.embedder.{name}"].equal(tensor)}
    assert unchanged == {"linear.image.weight", "linear.image.bias"}
