from pathlib import Path

import csan_dist
from csan_dist.methods import METHODS
from tests.methods import example_method


def test_the_documented_example_trains_registers_and_searches(dataset, storage, tmp_path, monkeypatch):
    assert Path(example_method.__file__).read_text() in (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text()
    monkeypatch.setitem(METHODS, "contrastive", example_method.METHOD)
    result = csan_dist.train(dataset.location.path, method="contrastive", settings={"lr": 0.02}, storage=storage)
    assert result.test.map > result.test.chance + 0.2
    csan_dist.build_index(result.model_uri, dataset.location.path, tmp_path / "index", storage=storage)
    assert csan_dist.search(tmp_path / "index", id="id0", modality="image").results[0].label == "class 0"
