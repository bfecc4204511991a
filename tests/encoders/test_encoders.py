"""Encoders against plain transformers calls, made one item at a time."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from csan_dist import UserError
from csan_dist.encoders import load_encoder
from csan_dist.encoders.bag_of_words import BagOfWords
from csan_dist.encoders.model_files import checksum

TEXTS = ["a large red shape number", "blue", "small green " * 20, "a shape"] * 5


def encoder(folder, modality):
    return load_encoder({"name": str(folder), "modality": modality})


def assert_same_directions(actual, expected):
    np.testing.assert_allclose(actual, torch.nn.functional.normalize(torch.cat(expected)).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "vector"),
    [
        ("siglip", lambda model, inputs: model.get_image_features(**inputs).pooler_output),
        ("clip", lambda model, inputs: model.visual_projection(model.vision_model(**inputs).pooler_output)),
        # This checkpoint has no pooler, so the pooled output would come from random weights.
        ("vit", lambda model, inputs: model(**inputs).last_hidden_state[:, 0]),
        ("resnet", lambda model, inputs: model(**inputs).last_hidden_state.mean(dim=(2, 3))),
    ],
)
def test_image_encoders(tiny_models, caption_table, name, vector):
    paths = sorted(caption_table.parent.glob("*.jpg"))[:19]
    Image.new("RGB", (1, 3), "orange").save(paths[0])
    model = transformers.AutoModel.from_pretrained(tiny_models / name)
    processor = transformers.AutoImageProcessor.from_pretrained(tiny_models / name)
    expected = [vector(model, processor(Image.open(path), return_tensors="pt")) for path in paths]
    assert_same_directions(encoder(tiny_models / name, "image").encode(paths), expected)


@pytest.mark.parametrize(
    ("name", "padding", "vector"),
    [
        ("siglip", "max_length", lambda model, ids: model.get_text_features(ids).pooler_output),
        ("clip", False, lambda model, ids: model.get_text_features(ids).pooler_output),
        ("bert", False, lambda model, ids: model(ids).last_hidden_state.mean(dim=1)),
    ],
)
def test_text_encoders(tiny_models, name, padding, vector):
    model = transformers.AutoModel.from_pretrained(tiny_models / name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_models / name)
    options = {"padding": padding, "truncation": True, "max_length": 12, "return_tensors": "pt"}
    expected = [vector(model, tokenizer(text, **options).input_ids) for text in TEXTS]
    assert_same_directions(encoder(tiny_models / name, "text").encode(TEXTS), expected)


def test_a_sentence_model_is_pooled_as_it_was_trained(tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models / "bert", tmp_path / "bert")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    inputs = transformers.AutoTokenizer.from_pretrained(folder)("a red shape", return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[:, 0]
    assert_same_directions(encoder(folder, "text").encode(["a red shape"]), [expected])


def test_a_model_that_would_give_wrong_features_is_refused(tiny_models, tmp_path):
    with pytest.raises(UserError, match="does not encode image"):
        encoder(tiny_models / "bert", "image")
    folder = shutil.copytree(tiny_models / "bert", tmp_path / "bert")
    record = encoder(folder, "text").record
    weights = load_file(folder / "model.safetensors")
    save_file({key: value for key, value in weights.items() if "query" not in key}, folder / "model.safetensors")
    with pytest.raises(UserError, match="has changed since"):
        load_encoder(record)
    with pytest.raises(UserError, match="lacks 2 weights"):
        encoder(folder, "text")


def test_a_model_without_its_tokenizer_is_refused(tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models / "bert", tmp_path / "bert", ignore=shutil.ignore_patterns("tok*", "vocab*"))
    with pytest.raises(UserError, match="tokenizer"):
        encoder(folder, "text")


def test_no_pickle_is_loaded_and_no_code_is_run(tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models / "bert", tmp_path / "bert")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(UserError, match="safetensors"):
        encoder(folder, "text")

    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(UserError, match="custom code"):
        encoder(folder, "text")
    assert not (tmp_path / "ran").exists()


def test_a_hub_model_is_pinned_to_its_commit(tiny_models, tmp_path, monkeypatch):
    commit = "c0ffee".ljust(40, "0")
    snapshot = shutil.copytree(tiny_models / "bert", tmp_path / commit)
    asked = []

    def download(name, revision, local_files_only=False, **patterns):
        asked.append((name, revision, local_files_only))
        return str(snapshot)

    monkeypatch.setattr("csan_dist.encoders.model_files.snapshot_download", download)
    record = encoder("owner/model@v1", "text").record
    load_encoder(record)  # With no listing in the cache, its files may be only a part.
    monkeypatch.setattr("csan_dist.encoders.model_files.get_cached_repo_tree", lambda name, revision: [])
    load_encoder(record)
    assert asked == [("owner/model", "v1", False), ("owner/model", commit, False), ("owner/model", commit, True)]


def test_bag_of_words():
    bag = load_encoder(BagOfWords.fit(["Sky, sun; close-up", "sky CAFÉ"]).record)
    assert bag.record["vocabulary"] == ["café", "close-up", "sky", "sun"]
    half = 0.5**0.5
    np.testing.assert_allclose(bag.encode(["sun sun cafe\u0301!", "moon"]), [[half, 0, 0, half], [0, 0, 0, 0]])


def test_siglip_2_gets_lower_case_text_unless_its_features_were_made_without(tiny_models):
    folder = tiny_models / "second-generation"
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )

    def vector(text):
        ids = tokenizer(text, padding="max_length", max_length=12, return_tensors="pt").input_ids
        return model.get_text_features(ids).pooler_output

    assert not torch.allclose(vector("A RED Shape"), vector("a red shape"), atol=1e-3)
    record = encoder(folder, "text").record
    assert_same_directions(load_encoder(record).encode(["A RED Shape"]), [vector("a red shape")])
    stored = {key: value for key, value in record.items() if key != "lowercase"}
    assert load_encoder(stored).record == stored
    assert_same_directions(load_encoder(stored).encode(["A RED Shape"]), [vector("A RED Shape")])


@pytest.mark.parametrize(
    ("name", "modality", "choices"),
    [
        ("siglip", "image", {"pooling": "model"}),
        ("siglip", "text", {"max_tokens": 12, "padding": "max_length", "pooling": "model"}),
        ("clip", "text", {"max_tokens": 12, "padding": "longest", "pooling": "model"}),
        ("cased", "text", {"max_tokens": 12, "padding": "longest", "pooling": "mean"}),
    ],
)
def test_a_model_that_needs_no_new_step_has_the_record_of_version_0_2_0(tiny_models, name, modality, choices):
    record = encoder(tiny_models / name, modality).record
    assert record == {"name": str(tiny_models / name), "modality": modality, "revision": record["revision"], **choices}


def test_a_folders_checksum_is_that_of_version_0_2_0(tmp_path):
    (tmp_path / "2_Dense").mkdir()
    for name in ("config.json", "2_Dense/config.json"):
        (tmp_path / name).write_text("{}")
    assert checksum(tmp_path) == "sha256:310141a6ad6e305e7d878a2253eb6a5a89960e56ae97227805fa31b2333af8bb"


@pytest.mark.parametrize("modality", ["image", "text"])
@pytest.mark.parametrize("name", ["siglip", "clip"])
def test_an_encoder_is_a_frozen_module_of_one_tower_that_can_be_trained(tiny_models, caption_table, name, modality):
    module = encoder(tiny_models / name, modality)
    items = TEXTS[:3] if modality == "text" else sorted(caption_table.parent.glob("*.jpg"))[:3]
    frozen = module(module.prepare(items))
    assert not frozen.requires_grad and not module.training
    np.testing.assert_allclose(frozen, module.encode(items), atol=1e-6)

    module.requires_grad_().train()
    module(module.prepare(items))[:, 0].sum().backward()
    assert [name for name, weight in module.named_parameters() if weight.grad is None] == []


def test_encode_applies_no_dropout_to_a_module_in_training(tiny_models):
    module = encoder(tiny_models / "bert", "text")
    expected = module.encode(TEXTS)
    np.testing.assert_allclose(module.train().encode(TEXTS), expected, atol=1e-6)
    assert all(part.training for part in module.modules())
