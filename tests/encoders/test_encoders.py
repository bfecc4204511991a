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
