"""`2/updated-index/` is `2/training/index/` after one item was added and another removed."""

import shutil
from pathlib import Path

import pytest

import csan_dist

STORED = Path(__file__).parent / "2"
QUERY = {"id": "id70", "modality": "text", "k": 2}


def test_an_updated_index_answers_and_knows_what_it_has_embedded(tmp_path):
    index = csan_dist.Index(shutil.copytree(STORED / "updated-index", tmp_path / "index"))
    found = index.search(**QUERY).results
    assert [(hit.id, hit.columns["colour"]) for hit in found] == [("new", "red"), ("id69", None)]
    assert [hit.score for hit in found] == pytest.approx([0.3268, 0.32], abs=1e-4)

    training = STORED / "training"
    card = csan_dist.build_index(training / "index" / "model", training / "dataset", tmp_path / "index", update=True)
    assert (card.version, card.changes.encoded) == (4, {"image": 1, "text": 1})
    found, expected = (one.search(**QUERY | {"k": 99}) for one in (index.latest(), csan_dist.Index(training / "index")))
    assert [hit.id for hit in found.results] == [hit.id for hit in expected.results]
