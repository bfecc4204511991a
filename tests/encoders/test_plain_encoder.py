"""An encoder's name as a model, and the user's own queries."""

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import csan_dist
from csan_dist import UserError
from csan_dist.encoders import load_encoder
from data_loaders.datasets.reader import Dataset

QUERIES = {"a red shape": {"0": 2, "3": 1, "4": 0}, "blue number": {"2": 1}}


@pytest.fixture
def encoder(tiny_models, caption_table, tmp_path):
    name = str(tiny_models / "siglip")
    csan_dist.extract(caption_table, tmp_path / "data", image_encoder=name, text_encoder=name)
    return name


def plain_scores(encoder, tmp_path, texts):
    dataset = Dataset.open(tmp_path / "data")
    images = np.concatenate([part["image"] for split in dataset.manifest.splits for part in dataset.features(split)])
    return load_encoder({"name": encoder, "modality": "text"}).encode(texts) @ images.T, dataset.column("id")


def test_an_encoder_searches_a_dataset_or_a_folder_with_no_training(encoder, tiny_models, tmp_path):
    (scores,), ids = plain_scores(encoder, tmp_path, ["a red shape"])
    for name, gallery in {"of-dataset": tmp_path / "data", "of-folder": tmp_path}.items():
        csan_dist.build_index(encoder, gallery, tmp_path / name)
        found = csan_dist.search(tmp_path / name, text="a red shape", k=3, model=encoder).results
        assert [hit.id for hit in found] == [ids[row] for row in np.argsort(-scores)[:3]]
    with pytest.raises(UserError, match=r"come from .*siglip, not from .*clip"):
        csan_dist.evaluate(tiny_models / "clip", tmp_path / "data")


@pytest.mark.parametrize(
    "table",
    [
        "query,id,grade\na red shape,0,2\na red shape,3,1\na red shape,4,0\nblue number,2,1\n",
        "Mine\r\n\r\nText;Relevant IDs;Rating\r\na red  shape;0;2,0\r\n;3;1\r\n;4;0\r\n\r\nblue number;2;1\r\n",
    ],
)
def test_the_users_queries_get_ndcg_and_precision(encoder, tmp_path, table):
    (tmp_path / "queries.csv").write_text(table)
    judged = csan_dist.evaluate(encoder, tmp_path / "data", queries=tmp_path / "queries.csv").judged
    scores, ids = plain_scores(encoder, tmp_path, list(QUERIES))
    grades = np.array([[judgements.get(item, 0) for item in ids] for judgements in QUERIES.values()])
    assert (judged.queries, judged.gallery_size) == (2, 30)
    assert judged.ndcg_at_10 == pytest.approx(ndcg_score(grades, scores, k=10))
    assert judged.precision_at_10 == pytest.approx(
        (np.take_along_axis(grades, np.argsort(-scores)[:, :10], 1) > 0).mean()
    )


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("red,id0|99,1", "line 2: no image has the id '99'"),
        ("red,id0,high", "line 2: the grade is 'high'"),
        ("red,id0,1\nred,id0,2", "line 3: 'id0' already has the grade 1"),
        ("red,id0,0", "no item with a grade above 0"),
        (",id0,1", "line 2: the query is empty"),
    ],
)
def test_a_mistake_in_the_queries_is_named(dataset, tmp_path, rows, cause):
    (tmp_path / "queries.csv").write_text("query,id,grade\n" + rows)
    with pytest.raises(UserError, match=cause):
        csan_dist.evaluate("no model is needed", dataset.location.path, queries=tmp_path / "queries.csv")


def test_a_mistyped_folder_is_not_sent_to_the_hub(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work").mkdir()
    for path in ("runs/frist", "work/model"):
        with pytest.raises(UserError, match="There is no model at"):
            csan_dist.evaluate(path, dataset.location.path)
