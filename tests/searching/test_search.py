import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import csan_dist
from csan_dist import Index, UserError
from csan_dist.methods import METHODS
from csan_dist.models.saved import RetrievalModel
from csan_dist.searching import nearest
from data_loaders.common.storage import Location
from data_loaders.datasets.items import OTHER
from tests.support import make_dataset, make_items, trained

PAIRS = make_items()


def saved(dataset, folder, method="csan", **settings):
    trained(dataset, method, epochs=3, **settings)[1].save(Location.of(folder))
    return folder


@pytest.fixture(scope="module")
def model(dataset, tmp_path_factory):
    return saved(dataset, tmp_path_factory.mktemp("search") / "model")


@pytest.fixture(scope="module")
def index(dataset, model):
    csan_dist.build_index(model, dataset.location.path, model.parent / "index")
    return model.parent / "index"


@given(st.integers(0, 999), st.integers(1, 60), st.integers(1, 7), st.integers(1, 70), st.integers(1, 50))
def test_top_k_is_the_head_of_a_stable_sort(seed, items, queries, k, at_once):
    rng = np.random.default_rng(seed)
    asking, gallery = (rng.integers(-2, 3, (rows, 3)).astype(np.float32) for rows in (queries, items))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nearest, "_SCORES_AT_ONCE", at_once)
        patch.setattr(nearest, "_QUERIES_AT_ONCE", 4)
        scores, rows = nearest.top_k(asking, gallery, k)
    np.testing.assert_array_equal(rows, np.argsort(-asking @ gallery.T, kind="stable")[:, :k])
    np.testing.assert_array_equal(scores, np.take_along_axis(asking @ gallery.T, rows, axis=1))


@pytest.mark.parametrize("method", METHODS)
def test_search_ranks_as_the_evaluator_does(dataset, tmp_path, method):
    folder = saved(dataset, tmp_path / "model", method)
    csan_dist.build_index(folder, dataset.location.path, tmp_path / "index", splits=["test"])
    index, scores = Index(tmp_path / "index"), csan_dist.evaluate(folder, dataset.location.path)
    ids, labels = PAIRS.ids[-40:], [names[0] for names in PAIRS.labels.names()[-40:]]
    for modality, expected in (("image", scores.map_i2t), ("text", scores.map_t2i)):
        precisions = []
        for id, label, features in zip(ids, labels, getattr(PAIRS, modality)[-40:], strict=True):
            found = index.search(id=id, modality=modality, k=99)
            assert found.modality == OTHER[modality]
            by_features = index.search(features=features, modality=modality, k=99).results
            assert [hit.score for hit in by_features] == pytest.approx([hit.score for hit in found.results], abs=1e-5)
            ranked = [[hit.score] for hit in found.results], [label], [hit.label for hit in found.results]
            assert ranked[0] == sorted(ranked[0], reverse=True)
            precisions.append(csan_dist.mean_average_precision([[1]], *ranked))
        assert np.mean(precisions) == pytest.approx(expected, abs=1e-4)
    if method == "dcmh":
        assert np.load(tmp_path / "index" / "image-gallery.npy").nbytes == 40 * 64 // 8


def test_a_gallery_of_one_modality_without_labels(model, index, tmp_path):
    np.save(tmp_path / "photos.npy", PAIRS.image)
    card = csan_dist.build_index(model, tmp_path / "photos.npy", tmp_path / "photos")
    assert card.modalities == ["image"]
    ours, whole = (
        csan_dist.search(i, features=PAIRS.text[:2], modality="text").results for i in (tmp_path / "photos", index)
    )
    assert [(hit.query, f"id{hit.id}", hit.label) for hit in ours] == [(hit.query, hit.id, None) for hit in whole]
    with pytest.raises(UserError, match="holds no texts"):
        csan_dist.search(tmp_path / "photos", id="0", modality="image")


@pytest.mark.parametrize("captions", [1, 3])
def test_a_feature_files_texts_are_indexed_under_the_images_that_text_row_names(model, tmp_path, captions):
    text_row = np.random.default_rng(0).permutation(np.arange(len(PAIRS.ids)).repeat(captions))
    np.savez(tmp_path / "a.npz", image=PAIRS.image, text=PAIRS.text[text_row], text_row=text_row, ids=PAIRS.ids)
    csan_dist.build_index(model, tmp_path / "a.npz", tmp_path / "index")
    np.savez(tmp_path / "plain.npz", image=PAIRS.image, text=PAIRS.text, id=PAIRS.ids)
    csan_dist.build_index(model, tmp_path / "plain.npz", tmp_path / "plain")
    found, expected = (Index(tmp_path / name).search(id="id3", modality="image") for name in ("index", "plain"))
    assert [hit.id for hit in found.results] == [hit.id for hit in expected.results]
    assert found.results[0].id in found._repr_html_()
    with pytest.raises(UserError, match="text_row"):
        csan_dist.build_index(model, f"{tmp_path}/a.npz:text", tmp_path / "texts")


@pytest.mark.parametrize("texts", ["indexed", "left out", "in a dataset", "unknown"])
def test_the_approximate_index_keeps_its_recall_for_texts_that_lie_apart_from_the_images(tmp_path, texts):
    """An image finds its neighbours in its own cluster's lists, and a text in those of many clusters."""
    rng = np.random.default_rng(0)
    pairs = make_items(rows=(3000, 4, 4), dims=(24, 24))
    pairs.image[:] = rng.normal(size=(60, 24))[rng.integers(60, size=3008)] + 0.4 * rng.normal(size=(3008, 24))
    pairs.text[:] = rng.normal(size=(3008, 24))
    RetrievalModel.untrained({"image": 24, "text": 24}, {}).save(Location.of(tmp_path / "model"))
    if texts == "in a dataset":
        source = make_dataset(tmp_path / "data", 1 << 20, pairs).location.path
    else:
        arrays = {"image": pairs.image} | ({} if texts == "unknown" else {"text": pairs.text})
        np.savez(source := tmp_path / "large.npz", **arrays)
    options = {"approximate": True, "modality": None if texts == "indexed" else "image"}
    stated = csan_dist.build_index(tmp_path / "model", source, tmp_path / "index", **options).approximate_recall
    index, query = Index(tmp_path / "index"), {"features": rng.normal(size=(300, 24)), "modality": "text"}
    quick, exact = (
        {(hit.query, hit.id) for hit in index.search(**query, exact=flag).results} for flag in (False, True)
    )
    assert 0.97 <= stated["image"] - 0.01 < len(quick & exact) / len(exact) < 1
    assert len({hit.id for hit in index.search(features=pairs.text[0], modality="text", k=3008).results}) == 3008


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"features": np.ones(5), "modality": "text"}, "rows of 7 numbers"),
        ({"features": [[0] * 7, [np.nan] * 7], "modality": "text"}, "Row 1 .* NaN"),
        ({"features": np.ones((0, 7)), "modality": "text"}, "0 queries"),
        ({"text": "  "}, "query is empty"),
        ({"text": "a dog"}, "no encoder"),
        ({"id": "nobody", "modality": "text"}, "no item with the id 'nobody'"),
        ({"id": "id0"}, "--from"),
        ({"id": "id0", "modality": "text", "k": 0}, "Ask for 1"),
        ({"id": "id0", "text": "a dog"}, "one query"),
    ],
)
def test_a_bad_query_names_its_cause(index, query, message):
    with pytest.raises(UserError, match=message):
        csan_dist.search(index, **query)


def test_an_index_refuses_another_model_and_its_own_damage(dataset, model, index, tmp_path):
    assert csan_dist.search(index, model=model, id="id0", modality="text").results
    other = saved(dataset, tmp_path / "other", hidden=8)
    with pytest.raises(UserError, match="was built by"):
        csan_dist.search(index, model=other, id="id0", modality="text")
    copy = shutil.copytree(index, tmp_path / "copy")
    shutil.copytree(other, copy / "model", dirs_exist_ok=True)
    with pytest.raises(UserError, match="was built by"):
        csan_dist.search(copy, features=PAIRS.text[0], modality="text")
    (copy / "image-gallery.npy").write_bytes(b"")
    with pytest.raises(UserError, match="cut off"):
        csan_dist.search(copy, id="id0", modality="text")
    with pytest.raises(UserError, match="already exists"):
        csan_dist.build_index(other, dataset.location.path, index)


def test_the_command_answers_an_id_without_torch(index):
    command = [sys.executable, "-X", "importtime", "-m", "csan_dist", "search", index, "--id", "id3", "--from", "image"]
    done = subprocess.run([*command, "-k", "2", "--json"], capture_output=True, text=True, check=True)
    assert [hit["label"] for hit in json.loads(done.stdout)["results"]] == ["class 0"] * 2
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "mlflow", "ray", "pandas"}


@pytest.mark.parametrize("approximate", [False, True])
def test_an_item_that_lacks_a_modality_is_neither_found_nor_asked_with_in_it(model, index, tmp_path, approximate):
    has_image = np.arange(len(PAIRS.ids)) % 3 > 0
    items = dataclasses.replace(PAIRS, image=PAIRS.image[has_image], counts={"image": has_image.astype(int)})
    make_dataset(tmp_path / "data", pairs=items)
    csan_dist.build_index(model, tmp_path / "data", tmp_path / "index", approximate=approximate)

    def found(where, modality, id):
        return [hit.id for hit in csan_dist.search(where, id=id, modality=modality, k=999).results]

    with_image = set(np.array(PAIRS.ids)[has_image])
    assert found(tmp_path / "index", "text", "id3") == [id for id in found(index, "text", "id3") if id in with_image]
    assert found(tmp_path / "index", "image", "id4") == found(index, "image", "id4")
    with pytest.raises(UserError, match="'id3' has no image"):
        found(tmp_path / "index", "image", "id3")
