"""Models that sentence-transformers saved, against that library's own vectors."""

import json

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from csan_dist import UserError
from csan_dist.encoders import load_encoder

TEXTS = ["A large RED shape number", "blue", "small green " * 20, "a Shape"]
WIDTH = 16
PROMPTS = {"prompts": {"query": "number ", "caption": "a small "}, "default_prompt_name": "caption"}


def save(tiny_models, folder, pooling="mean", layers=(), include_prompt=True, base="cased", **options):
    chain = [modules.Transformer(str(tiny_models / base)), modules.Pooling(WIDTH, pooling, include_prompt), *layers]
    model = SentenceTransformer(modules=chain, device="cpu", **options)
    for weight in torch.nn.ModuleList(layers).parameters():
        torch.nn.init.normal_(weight, std=0.3, generator=torch.Generator().manual_seed(0))
    model.save(str(folder), create_model_card=False)


def update(file, **entries):
    file.write_text(json.dumps(json.loads(file.read_text()) | entries))


def new_encoder(folder):
    return load_encoder({"name": str(folder), "modality": "text"})


def assert_matches_the_library(folder):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, normalize_embeddings=True)
    stored = json.loads(json.dumps(new_encoder(folder).record))
    assert stored == new_encoder(folder).record
    np.testing.assert_allclose(load_encoder(stored).encode(TEXTS), expected, atol=1e-5)


CASES = {
    "max pooling": {"pooling": "max"},
    "every pooling": {"pooling": modules.Pooling.POOLING_MODES[::-1]},
    "a prompt": PROMPTS,
    "a prompt that is not pooled": {"pooling": modules.Pooling.POOLING_MODES, "include_prompt": False, **PROMPTS},
    "fewer dimensions": {"layers": [modules.Normalize()], "truncate_dim": 5},
    "layers": {
        "pooling": "mean_sqrt_len_tokens",
        "layers": [
            modules.Dense(WIDTH, 9),
            modules.Normalize(),
            modules.Dropout(),
            modules.LayerNorm(9),
            modules.Dense(9, 4, bias=False, activation_function=None),
            modules.Normalize(),
        ],
    },
}


@pytest.mark.parametrize("case", CASES)
def test_vectors_match_the_library(tiny_models, tmp_path, case):
    save(tiny_models, tmp_path, **CASES[case])
    assert_matches_the_library(tmp_path)


def test_the_files_of_older_versions_are_followed_too(tiny_models, tmp_path):
    save(tiny_models, tmp_path)
    flags = {f"pooling_mode_{flag}": True for flag in ("mean_tokens", "max_tokens", "cls_token")}
    (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps({"word_embedding_dimension": WIDTH, **flags}))
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 6, "do_lower_case": True}))
    assert_matches_the_library(tmp_path)


def test_steps_that_change_no_direction_stay_out_of_the_record(tiny_models, tmp_path):
    save(tiny_models, tmp_path, "mean_sqrt_len_tokens", [modules.Normalize()], include_prompt=False, base="bert")
    update(tmp_path / "sentence_bert_config.json", do_lower_case=True)  # This tokenizer lower-cases anyway.
    record = new_encoder(tmp_path).record
    assert set(record) == {"name", "modality", "revision", "max_tokens", "padding", "pooling"}
    assert record["pooling"] == "mean"
    assert_matches_the_library(tmp_path)


def test_a_record_of_version_0_2_0_still_skips_what_that_version_skipped(tiny_models, tmp_path):
    save(tiny_models, tmp_path, "max", [modules.Dense(WIDTH, 4)], **PROMPTS)
    stored = {"name": str(tmp_path), "modality": "text", "revision": new_encoder(tmp_path).record["revision"]}
    stored |= {"max_tokens": 12, "padding": "longest", "pooling": "mean"}
    assert load_encoder(stored).record == stored
    np.testing.assert_array_equal(load_encoder(stored).encode(TEXTS), new_encoder(tiny_models / "cased").encode(TEXTS))


def test_a_layer_that_has_changed_is_refused(tiny_models, tmp_path):
    save(tiny_models, tmp_path, layers=[modules.Dense(WIDTH, 4)])
    record = new_encoder(tmp_path).record
    update(tmp_path / "2_Dense" / "config.json", activation_function="torch.nn.ReLU")
    with pytest.raises(UserError, match="2_Dense has changed since"):
        load_encoder(record)


def replace_text(file, old, new):
    file.write_text(file.read_text().replace(old, new))


DAMAGE = {
    "a CNN module": lambda folder: replace_text(folder / "modules.json", '.Dense"', '.CNN"'),
    "custom module own.": lambda folder: replace_text(folder / "modules.json", "sentence_transformers.", "own."),
    "without safetensors": lambda folder: (folder / "2_Dense" / "model.safetensors").unlink(),
    "activation os.abort": lambda folder: update(folder / "2_Dense" / "config.json", activation_function="os.abort"),
    "residual": lambda folder: update(folder / "2_Dense" / "config.json", use_residual=True),
    "median pooling": lambda folder: update(folder / "1_Pooling" / "config.json", pooling_mode="median"),
    "setting model_args": lambda folder: update(folder / "sentence_bert_config.json", model_args={"is_decoder": True}),
    "are damaged": lambda folder: (folder / "modules.json").write_text("[1]"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_what_cannot_be_matched_is_refused_by_name(tiny_models, tmp_path, message):
    save(tiny_models, tmp_path, layers=[modules.Dense(WIDTH, 4)])
    DAMAGE[message](tmp_path)
    with pytest.raises(UserError, match=message) as refusal:
        new_encoder(tmp_path)
    assert str(tmp_path) in str(refusal.value)
