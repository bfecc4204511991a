"""What released versions stored must open, whole, in every later one. Add folders here; never change one.

`1/` was made from generated data: a dataset, a model of each method with its vectors for the first test pair, an
index, and a run that was interrupted after its second epoch.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import csan_dist
from data_loaders.datasets.reader import Dataset

STORED = Path(__file__).parent / "1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_the_dataset_opens():
    summary = csan_dist.inspect_dataset(STORED / "dataset", verify=True)
    assert summary.model_dump(include=set(EXPECTED["dataset"])) == EXPECTED["dataset"]


@pytest.mark.parametrize("name", EXPECTED["vectors"])
def test_each_model_gives_the_vectors_that_it_gave(name):
    model, features = (
        csan_dist.load_model(STORED / "models" / name),
        next(Dataset.open(STORED / "dataset").features("test")),
    )
    for (modality, role), expected in zip(
        (("image", "query"), ("text", "gallery")), EXPECTED["vectors"][name], strict=True
    ):
        np.testing.assert_allclose(model.embed(features[modality][0], modality, role), expected, atol=1e-4)


@pytest.mark.parametrize("exact", [True, False])
def test_the_index_answers(exact):
    found = csan_dist.search(STORED / "index", id="id0", modality="text", k=3, exact=exact)
    assert [hit.id for hit in found.results] == EXPECTED["nearest"]


def test_the_interrupted_run_resumes(storage):
    shutil.copytree(STORED / "run", storage / "run")
    result = csan_dist.train(STORED / "dataset", storage=storage, name="run", settings=EXPECTED["settings"])
    assert (result.resumed_from_epoch, len(result.history)) == (2, 3)
    assert result.history[-1].losses == pytest.approx(EXPECTED["last_losses"], rel=1e-3)
