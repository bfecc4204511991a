"""Exported models, run by the program of docs/export.md, which knows only their files."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import sentencepiece
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

import csan_dist
from csan_dist import UserError
from csan_dist.cli.app import app
from csan_dist.encoders.bag_of_words import BagOfWords
from csan_dist.encoders.pretrained import ImageEncoder, TextEncoder
from csan_dist.encoders.pretrained.standalone_tokenizer import standalone_tokenizer
from csan_dist.exporting import folder, graphs
from csan_dist.exporting.pixels import pixel_steps
from csan_dist.heads import HEADS
from csan_dist.methods import METHODS
from csan_dist.models.saved import RetrievalModel
from data_loaders.common.storage import Location
from tests.raw_data import WORDS
from tests.support import make_captioned, make_dataset, trained

ROOT, CPU = Path(__file__).parents[2], torch.device("cpu")
PROGRAM = {}
exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[1], PROGRAM)
TEXTS = ["A red shape.", "green", "a small, blue number " * 9, "a large  shape"]


@pytest.fixture(scope="module")
def models(tiny_models):
    return tiny_models


@pytest.fixture
def photos(tmp_path):
    rng, paths = np.random.default_rng(1), [tmp_path / f"{number}.jpg" for number in range(4)]
    for path, size in zip(paths, [(33, 57), (90, 41), (8, 9), (40, 40)], strict=True):
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(path)
    return paths


def assert_same_vectors(out, model, modality, items, features):
    embed = PROGRAM["load"](out, modality)
    for role in ("query", "gallery"):
        for rows in (slice(None), slice(1)):
            expected = model.embed(features[rows], modality, role)
            np.testing.assert_allclose(embed(items[rows], role), expected, atol=1e-4)


def run_command(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False).stdout


def export_one_side(model, modality, out):
    out.mkdir()
    graph = folder.export_side(model, modality, out)
    (out / "export.json").write_text(json.dumps({"graphs": {modality: graph.model_dump(exclude_none=True)}}))
    return out


def test_a_dual_encoder_is_exported_from_pixels_and_tokens(models, photos, tmp_path):
    out, model = tmp_path / "out", csan_dist.load_model(models / "siglip")
    assert "text inputs: input_ids" in run_command(models / "siglip", "--out", out)
    for modality, items, encoder in (("image", photos, ImageEncoder), ("text", TEXTS, TextEncoder)):
        features = encoder(model.card.encoders[modality], CPU).encode(items)
        assert_same_vectors(out, model, modality, items, features)
    for file in out.iterdir():
        assert not re.search(rb"site-packages|csan_dist/|" + re.escape(bytes(models)), file.read_bytes())
    with pytest.raises(UserError, match="already exists"):
        csan_dist.export(models / "siglip", out)


def test_a_prompt_is_added_and_left_out_of_the_pooling(models, tmp_path):
    encoder = TextEncoder(
        {"name": str(models / "bert"), "modality": "text", "prompt": "a ", "pools_prompt": False}, CPU
    )
    model = RetrievalModel.untrained({"image": 16, "text": 16}, {"text": encoder.record})
    assert_same_vectors(export_one_side(model, "text", tmp_path / "out"), model, "text", TEXTS, encoder.encode(TEXTS))


class SideBySide(torch.nn.ModuleList):
    """Several models as one graph, since each run of the exporter takes a second to start."""

    modality = "image"

    def forward(self, inputs):
        return tuple(torch.cat(vectors, dim=1) for vectors in zip(*(side(inputs) for side in self), strict=True))


def test_every_method_and_head_is_exported_from_features(tmp_path):
    items = make_captioned(rows=(60, 20, 20), dims=(24, 20), shared=False)
    items.image[:] = np.abs(items.image)  # Scaling takes the square root of such features.
    data = make_dataset(tmp_path / "data", 1 << 20, items)
    # The combined head takes every step of the two others.
    assert HEADS.keys() == {"none", "posterior", "hubness", "combined"}
    models = [trained(data, method, head="none", scaling="none", epochs=2)[1] for method in METHODS]
    models.append(trained(data, "csan", goal="both", head="combined", epochs=2)[1])
    models.append(trained(data, "sm", head="posterior", kernel="off", scaling="none", epochs=2)[1])
    sides = SideBySide(graphs.BothRoles(lambda inputs: inputs["features"], model.chain, "image") for model in models)
    features = items.image[-7:] - 0.1
    graphs.write_graph(sides, {"features": torch.tensor(features[:2])}, {0: "items"}, tmp_path / "all.onnx")

    session = PROGRAM["onnxruntime"].InferenceSession(tmp_path / "all.onnx")
    for role in ("query", "gallery"):
        for rows in (features, features[:1]):
            expected = np.hstack([model.embed(rows, "image", role) for model in models])
            np.testing.assert_allclose(session.run([role], {"features": rows})[0], expected, atol=1e-4)


def test_a_bag_of_words_is_exported_from_its_words(tmp_path):
    encoder = BagOfWords(WORDS)
    _, model, _ = trained(make_dataset(tmp_path / "data", dims=(5, len(WORDS))), "cmsal", epochs=1)
    model.card.encoders["text"] = encoder.record
    out, texts = export_one_side(model, "text", tmp_path / "out"), ["a red shape", "green"]
    vocabulary = json.loads((out / "export.json").read_text())["graphs"]["text"]["vocabulary"]
    present = [[word in text.split() for word in vocabulary] for text in texts]
    assert_same_vectors(out, model, "text", present, encoder.encode(texts))


def test_an_index_is_exported_as_parquet(dataset, tmp_path):
    trained(dataset, "cca", head="hubness")[1].save(Location.of(tmp_path / "model"))
    card = csan_dist.build_index(tmp_path / "model", dataset.location.path, tmp_path / "index")
    assert "Append 2 zeros" in run_command(tmp_path / "index", "--out", tmp_path / "items.parquet")
    assert pq.read_table(tmp_path / "items.parquet").num_rows == card.items
    with pytest.raises(UserError, match="There is no model"):
        csan_dist.export(dataset.location.path, tmp_path / "out")


def test_a_graph_that_disagrees_with_the_model_is_refused_and_nothing_is_written(monkeypatch, tmp_path):
    RetrievalModel.untrained({"image": 4, "text": 4}, {}).save(Location.of(tmp_path / "model"))
    monkeypatch.setattr(graphs.BothRoles, "forward", lambda self, inputs: (2 * inputs["features"], -inputs["features"]))
    with pytest.raises(UserError, match="would give other vectors"):
        csan_dist.export(tmp_path / "model", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    "processor",
    [
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 19}, crop_size={"height": 16, "width": 14}),
        transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}),
        transformers.ConvNextImageProcessorPil(size={"shortest_edge": 384}),
        transformers.ViTImageProcessorPil(size={"height": 16, "width": 20}, do_normalize=False),
    ],
)
def test_the_stated_steps_give_the_encoders_own_pixels(processor, models, photos):
    encoder = ImageEncoder({"name": str(models / "resnet"), "modality": "image"}, CPU)
    encoder.processor = processor
    pixels = [PROGRAM["pixel_values"](photo, pixel_steps(encoder).model_dump()) for photo in photos]
    np.testing.assert_allclose(pixels, encoder.prepare(photos)["pixel_values"], atol=1e-5)


@pytest.mark.parametrize(
    "processor",
    [
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, do_center_crop=False),
        transformers.MobileViTImageProcessorPil(),  # It also swaps red and blue.
    ],
)
def test_an_encoder_that_takes_other_steps_is_refused(processor, models):
    encoder = ImageEncoder({"name": str(models / "resnet"), "modality": "image"}, CPU)
    encoder.processor = processor
    with pytest.raises(UserError, match="prepares images in another way"):
        pixel_steps(encoder)


@pytest.mark.parametrize("name", ["siglip", "second-generation", "cased"])
def test_the_tokenizer_gives_the_encoders_own_tokens(name, models, tmp_path):
    encoder = TextEncoder({"name": str(models / name), "modality": "text"}, CPU)
    if name == "siglip":  # The real one spells a rare letter in bytes.
        stored, options = io.BytesIO(), {"byte_fallback": True, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(WORDS), model_writer=stored, **options)
        (tmp_path / "spiece.model").write_bytes(stored.getvalue())
        encoder.tokens.tokenizer = transformers.SiglipTokenizer(str(tmp_path / "spiece.model"))
    tokenizer = standalone_tokenizer(encoder)
    pieces = st.sampled_from([*WORDS, "RED", " ", "  ", "\n", ",", "'", "é", "\u72ac", "\u03a3", "\ufb01", "\u00a0"])

    @given(st.lists(st.lists(pieces, max_size=12).map("".join), max_size=2))
    def check(texts):
        texts = ["red", *texts]
        assert [text.ids for text in tokenizer.encode_batch(texts)] == encoder.prepare(texts)["input_ids"].tolist()

    check()
