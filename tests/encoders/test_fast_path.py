"""int8 and bfloat16 against float32, on models that are just large enough to be converted."""

import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from csan_dist import build_index, evaluate, extract, search, train
from csan_dist.encoders import load_encoder
from csan_dist.encoders.fast import encoder as choosing
from csan_dist.encoders.fast import int8
from csan_dist.encoders.fast.cache import Conversion
from csan_dist.encoders.fast.fidelity import is_faithful
from csan_dist.encoders.fast.queries import QueryEncoder, prepare_for_queries
from csan_dist.encoders.pretrained.standalone_tokenizer import standalone_tokenizer
from csan_dist.encoders.vectors import unit_rows
from tests.raw_data import WORDS

TEXTS = [" ".join(np.random.default_rng(seed).choice(WORDS, 1 + seed % 4)) for seed in range(24)]


def cosines(vectors, reference):
    return (vectors * reference).sum(axis=1)


def fast(folder, modality, job_size=10**12):
    return load_encoder({"name": str(folder), "modality": modality}, precision="auto", job_size=job_size)


def reference(folder, modality):
    return load_encoder({"name": str(folder), "modality": modality})


@pytest.fixture
def images(caption_table):
    return sorted(caption_table.parent.glob("*.jpg"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CSAN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def without_bfloat16(monkeypatch):
    monkeypatch.setattr(choosing, "has_bfloat16", lambda device: False)


@pytest.mark.parametrize(("name", "modality"), [("dual", "image"), ("dual", "text"), ("sentences", "text")])
def test_int8_keeps_the_vectors_and_no_item_depends_on_its_batch(convertible_models, images, name, modality):
    items = images if modality == "image" else TEXTS
    encoder, expected = fast(convertible_models / name, modality), reference(convertible_models / name, modality)
    vectors = encoder.encode(items)
    assert (encoder.precision, encoder.record) == ("int8", expected.record)
    assert cosines(vectors, expected.encode(items)).min() > 0.995
    assert not np.allclose(vectors, expected.encode(items), atol=1e-4)
    np.testing.assert_allclose(np.concatenate([encoder.encode([item]) for item in items]), vectors, atol=1e-6)
    np.testing.assert_allclose(encoder.encode(items[::-1]), vectors[::-1], atol=1e-6)


@pytest.mark.parametrize(("name", "modality"), [("resnet", "image"), ("siglip", "image"), ("bert", "text")])
def test_bfloat16_is_taken_where_int8_would_not_repay(tiny_models, images, monkeypatch, empty_cache, name, modality):
    monkeypatch.setattr(choosing, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(choosing, "LEAST_OPERATIONS", 0)
    items = images if modality == "image" else TEXTS
    # A convolutional network is not converted however large the job.
    encoder = fast(tiny_models / name, modality, 10**12 if name == "resnet" else len(items))
    vectors = encoder.encode(items)
    assert encoder.precision == "bfloat16" and not empty_cache.exists()
    assert cosines(vectors, reference(tiny_models / name, modality).encode(items)).min() > 0.999
    np.testing.assert_allclose(np.concatenate([encoder.encode([item]) for item in items]), vectors, atol=1e-6)


def test_a_small_job_runs_in_float32_and_converts_nothing(convertible_models, empty_cache):
    encoder = fast(convertible_models / "sentences", "text", len(TEXTS))
    np.testing.assert_array_equal(
        encoder.encode(TEXTS), reference(convertible_models / "sentences", "text").encode(TEXTS)
    )
    assert encoder.precision == "float32" and not empty_cache.exists()


def test_a_model_that_int8_would_spoil_runs_in_float32(convertible_models, tmp_path, without_bfloat16):
    """One input of a layer is ten thousand times the others, which its weights undo. Rounding then leaves only it."""
    folder = shutil.copytree(convertible_models / "dual", tmp_path / "outliers")
    model = transformers.AutoModel.from_pretrained(folder)
    with torch.no_grad():
        for layer in model.vision_model.encoder.layers:
            layer.layer_norm2.weight[0] *= 1e4
            layer.mlp.fc1.weight[:, 0] /= 1e4
    model.save_pretrained(folder)
    noise = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), dtype=np.uint8)
    encoder, items = fast(folder, "image"), list(map(Image.fromarray, noise))
    vectors = encoder.encode(items)
    assert Conversion.of(encoder.record).model.exists() and encoder.precision == "float32"
    np.testing.assert_array_equal(vectors, reference(folder, "image").encode(items))


def test_a_model_that_cannot_be_converted_is_tried_once(tiny_models, empty_cache, monkeypatch, without_bfloat16):
    attempts = []

    def convert(*arguments):
        attempts.append(arguments)
        raise torch.onnx.OnnxExporterError("an operator is missing")

    monkeypatch.setattr(int8, "convert", convert)
    for _ in range(2):
        encoder = fast(tiny_models / "bert", "text")
        np.testing.assert_array_equal(encoder.encode(TEXTS), reference(tiny_models / "bert", "text").encode(TEXTS))
    assert len(attempts) == 1


@pytest.mark.parametrize("fault", ["unwritable", "damaged"])
def test_a_broken_cache_does_not_cost_the_job(tiny_models, empty_cache, without_bfloat16, fault):
    expected = reference(tiny_models / "bert", "text")
    conversion = Conversion.of(expected.record)
    if fault == "unwritable":
        empty_cache.write_text("a file in the folder's place")
    else:
        conversion.folder.mkdir(parents=True)
        conversion.model.write_text("cut off")
        conversion.tokenizer.write_text("{")
    for job_size in (None, 10**12 if fault == "unwritable" else 1):
        encoder = load_encoder(expected.record, precision="auto", job_size=job_size)
        np.testing.assert_array_equal(encoder.encode(TEXTS), expected.encode(TEXTS))


def test_an_error_that_would_reorder_close_items_is_not_faithful():
    rng = np.random.default_rng(0)
    apart, error = rng.normal(size=(2, 4, 256))
    for shared, expected in ((0, True), (20, False)):
        close = unit_rows(apart + shared)
        rounded = unit_rows(close + 0.004 * error)
        assert cosines(rounded, close).min() > 0.995
        assert is_faithful(rounded, close) is expected
    assert not is_faithful(np.full((4, 256), np.nan), close)


@pytest.mark.parametrize("name", ["dual", "sentences"])
def test_queries_get_the_vectors_of_a_large_job(convertible_models, name):
    texts = [*TEXTS, "A RED shape, small/large!", "red " * 100]
    in_bulk = fast(convertible_models / name, "text")
    prepare_for_queries(in_bulk.record)
    for_queries = load_encoder(in_bulk.record, precision="auto")
    assert isinstance(for_queries, QueryEncoder)
    for some in (texts, ["red \u72ac", "\u72ac", "blue", "[SEP]", "</s>", "?"]):
        np.testing.assert_allclose(for_queries.encode(some), in_bulk.encode(some), atol=1e-6)
        assert for_queries.unreadable(some) == in_bulk.unreadable(some)


@pytest.fixture(scope="module", params=["siglip", "second-generation", "bert"])
def both_tokenizers(request, tiny_models):
    encoder = reference(tiny_models / request.param, "text")
    return encoder, standalone_tokenizer(encoder)


@given(text=st.text("abdehprsADEHS \t\n,.'/<>-\u00e9\u00a0", min_size=1, max_size=30))
def test_the_standalone_tokenizer_splits_as_transformers_does(both_tokenizers, text):
    encoder, standalone = both_tokenizers
    if not encoder.unreadable([text])[0] and "<s>" not in text and "</s>" not in text:
        assert standalone.encode(text).ids == encoder.prepare([text])["input_ids"][0].tolist()


def test_features_of_any_precision_serve_one_model(convertible_models, caption_table, tmp_path, monkeypatch, storage):
    monkeypatch.setattr(choosing, "CONVERSION_OPERATIONS", {"float32": 0, "bfloat16": 0})
    models = dict.fromkeys(("image_encoder", "text_encoder"), str(convertible_models / "dual"))
    quick = extract(caption_table, tmp_path / "quick", **models)
    exact = extract(caption_table, tmp_path / "exact", precision="float32", **models)
    assert quick.precisions == {"image": "int8", "text": "int8"}
    assert exact.precisions == {"image": "float32", "text": "float32"}
    assert quick.encoders == exact.encoders
    run = train(tmp_path / "quick", storage=storage, goal="class", settings={"epochs": 2})
    scores = [evaluate(run.model, tmp_path / name, storage=storage).map for name in ("quick", "exact")]
    assert scores[0] == pytest.approx(scores[1], abs=0.05)

    assert build_index(run.model, caption_table, tmp_path / "index", precision="float32").precisions == {
        "image": ["float32"],
        "text": ["float32"],
    }
    Image.new("RGB", (20, 20), "yellow").save(tmp_path / "0.jpg")
    updated = build_index(run.model, caption_table, tmp_path / "index", update=True)
    assert updated.precisions == {"image": ["float32", "int8"], "text": ["float32"]}


@pytest.mark.slow
def test_the_search_command_leaves_a_conversion_that_frees_the_next_from_transformers(
    convertible_models, caption_table, tmp_path, empty_cache
):
    build_index(convertible_models / "dual", caption_table, tmp_path / "index", modality="image")
    expected = search(tmp_path / "index", text="a red shape", k=30).to_frame().set_index("id").score

    def command():
        arguments = ["-X", "importtime", "-m", "csan_dist", "search", tmp_path / "index", "--text=a red shape", "-k30"]
        done = subprocess.run([sys.executable, *arguments, "--json"], capture_output=True, text=True, check=True)
        scores = pd.DataFrame(json.loads(done.stdout)["results"]).set_index("id").score
        pd.testing.assert_series_equal(scores, expected, check_like=True, atol=0.02)
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert not empty_cache.exists()
    assert "transformers" in command()
    while not list(empty_cache.glob("encoders/[!.]*/tokenizer.json")):
        time.sleep(0.2)
    assert "transformers" not in command()
