"""What released versions stored must open, whole, in every later one. Add folders here; never change one.

`1/` was made from generated data: a dataset, a model of each method with its vectors for the first test pair, an
index, and a run that was interrupted after its second epoch. `1/shared-space/` has a run of each kind on data whose
default goal and scaling are no longer those that it was trained with. `2/training/` has a model of each new kind with
its vectors for a ramp of numbers, an index with an item that lacks an image, and an interrupted run.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import csan_dist
from csan_dist.training.request import make_spec
from data_loaders.datasets.reader import Dataset

STORED = Path(__file__).parent / "1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
SHARED_SPACE, FORMAT_2 = STORED / "shared-space", Path(__file__).parent / "2" / "training"
EXPECTED_SHARED, EXPECTED_2 = (
    json.loads((folder / "expected.json").read_text()) for folder in (SHARED_SPACE, FORMAT_2)
)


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


@pytest.mark.parametrize(
    ("data", "run", "settings", "losses"),
    [
        (STORED / "dataset", "run", EXPECTED["settings"], EXPECTED["last_losses"]),
        (
            SHARED_SPACE / "shared",
            "unfinished",
            EXPECTED_SHARED["settings"],
            EXPECTED_SHARED["finished"]["last_losses"],
        ),
        (FORMAT_2 / "dataset", "run", EXPECTED_2["settings"], EXPECTED_2["last_losses"]),
    ],
)
def test_an_interrupted_run_resumes(storage, data, run, settings, losses):
    shutil.copytree(data.parent / run, storage / "run")
    result = csan_dist.train(data, storage=storage, name="run", settings=settings)
    assert (result.resumed_from_epoch, len(result.history)) == (2, 3)
    assert result.history[-1].losses == pytest.approx(losses, rel=1e-3)


def test_finished_runs_give_their_results_though_the_defaults_have_changed(storage):
    for name in ("finished", "campaign", "comparison"):
        shutil.copytree(SHARED_SPACE / name, storage / name)
    data, options = SHARED_SPACE / "shared", {"storage": storage, "settings": EXPECTED_SHARED["settings"]}
    assert make_spec(Dataset.open(data)).goal == "both"

    run = csan_dist.train(data, name="finished", **options)
    assert (run.goal, run.test.map) == ("class", EXPECTED_SHARED["finished"]["test_map"])
    assert csan_dist.evaluate(run.model_uri, data, storage=storage).map == pytest.approx(run.test.map, abs=1e-9)
    campaign = csan_dist.tune(data, name="campaign", trials=2, **options)
    assert {"test_map": campaign.test.map, "lr": campaign.best["lr"]} == EXPECTED_SHARED["campaign"]
    comparison = csan_dist.compare([data], name="comparison", methods=["csan", "cca"], seeds=1, **options)
    assert [row.mean["map"] for row in comparison.rows] == EXPECTED_SHARED["comparison"]
    with pytest.raises(csan_dist.UserError, match="hidden was 4"):
        csan_dist.train(data, name="finished", storage=storage)


def test_a_model_keeps_its_fingerprint_when_it_is_copied(tmp_path):
    card = csan_dist.build_index(STORED / "models" / "csan", STORED / "dataset", tmp_path / "index")
    assert json.loads((STORED / "models/csan/model.json").read_text())["weights_sha256"].startswith(
        card.model_fingerprint
    )


def test_a_model_that_does_not_list_its_training_rows_is_not_scored_on_them_split_anew(tmp_path):
    csan_dist.import_dataset(STORED / "dataset", tmp_path / "anew", seed=3)
    with pytest.raises(csan_dist.UserError, match="split anew"):
        csan_dist.evaluate(STORED / "models" / "csan", tmp_path / "anew")


@pytest.mark.parametrize("name", EXPECTED_2["vectors"])
def test_each_model_of_format_2_gives_the_vectors_that_it_gave(name):
    model = csan_dist.load_model(FORMAT_2 / "models" / name)
    for modality, expected in zip(("image", "text"), EXPECTED_2["vectors"][name], strict=True):
        np.testing.assert_allclose(
            model.embed(np.linspace(-1, 2, model.card.dims[modality]), modality), expected, atol=1e-4
        )


def test_the_index_of_format_2_answers():
    found = csan_dist.search(FORMAT_2 / "index", id="id70", modality="text", k=3)
    assert [hit.id for hit in found.results] == EXPECTED_2["nearest"]
