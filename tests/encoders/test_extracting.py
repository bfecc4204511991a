"""From a caption table to a dataset."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from csan_dist import UserError, extract, import_dataset
from csan_dist.cli.app import app
from csan_dist.encoders import chunks, load_encoder
from csan_dist.encoders.fast.encoder import FastEncoder
from csan_dist.encoders.pretrained import base


@pytest.fixture
def run(tiny_models, caption_table, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", {"image": 8, "text": 8})
    return partial(
        extract, caption_table, image_encoder=str(tiny_models / "vit"), text_encoder=str(tiny_models / "bert")
    )


def rows_of(dataset):
    return pd.concat(map(pd.read_parquet, dataset.glob("*.parquet"))).set_index("id").sort_index()


def test_captions_are_pooled_as_the_manifest_records(tiny_models, caption_table, tmp_path):
    models = [f"--{modality}-encoder={tiny_models / 'siglip'}" for modality in ("image", "text")]
    result = CliRunner().invoke(app, ["extract", str(caption_table), "--out", str(tmp_path / "out"), *models, "--json"])
    summary = json.loads(result.stdout)
    assert summary["splits"] == {"train": 24, "val": 3, "test": 3}
    assert "30/30 images" in result.stderr

    rows = rows_of(tmp_path / "out")
    images, texts = (load_encoder(summary["encoders"][modality]) for modality in ("image", "text"))
    assert sorted(map(int, rows.index)) == list(range(30))
    np.testing.assert_allclose(np.stack(rows.image), images.encode(list(rows.path)), atol=1e-5)
    for file, captions in pd.read_csv(caption_table).groupby("image"):
        row = rows.loc[file.removesuffix(".jpg")]
        vectors = [texts.encode([caption])[0] for caption in captions.text]
        np.testing.assert_allclose(np.stack(row.text_vectors), vectors, atol=1e-5)
        mean = np.mean(vectors, axis=0)
        np.testing.assert_allclose(row.text, mean / np.linalg.norm(mean), atol=1e-5)
        assert (row.caption, row.label, row.path) == (
            "\n".join(captions.text),
            captions.label.iloc[0],
            str(tmp_path / file),
        )


def test_splitting_anew_keeps_encoders_captions_and_paths(run, tmp_path):
    first = run(tmp_path / "first")
    second = import_dataset(tmp_path / "first", tmp_path / "second", seed=1)
    before, after = rows_of(tmp_path / "first"), rows_of(tmp_path / "second")
    assert second.encoders == first.encoders
    assert not before.split.equals(after.split)
    pd.testing.assert_frame_equal(before.drop(columns="split"), after.drop(columns="split"))


def test_images_without_text_and_the_tables_other_columns_are_kept(run, caption_table, tmp_path):
    table = pd.read_csv(caption_table).rename(columns={"label": "Kind"})
    number = table.image.str[:-4].astype(int)
    # The first image, which the trial encoding would take, and more than a chunk of others have no text.
    lacking = {number[0], *number.unique()[10:20]}
    table.assign(text=table.text.mask(number.isin(lacking), ""), number=number).to_csv(caption_table, index=False)
    summary = run(tmp_path / "out", text_encoder="bag-of-words", device="cpu")
    assert (summary.splits, summary.without_text) == ({"train": 24, "val": 3, "test": 3}, 11)
    assert (summary.columns, summary.classes) == (["caption", "path", "Kind", "number"], [])

    rows, texts = rows_of(tmp_path / "out"), load_encoder(summary.encoders["text"])
    assert rows.number.tolist() == list(map(int, rows.index))
    assert set(rows.number[rows.text_count == 0]) == lacking
    for row in rows[rows.text_count > 0].itertuples():
        np.testing.assert_allclose(np.stack(row.text_vectors), texts.encode(row.caption.splitlines()), atol=1e-6)


def test_a_gpu_that_is_asked_for_and_missing_is_refused(caption_table, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = CliRunner().invoke(app, ["extract", str(caption_table), "--out", str(tmp_path / "out"), "--device=gpu"])
    assert isinstance(result.exception, UserError) and "finds no CUDA GPU" in str(result.exception)


def test_the_vocabulary_comes_from_training_rows_only(run, caption_table, tmp_path):
    table = pd.read_csv(caption_table)
    table.assign(text=table.text + " only" + table.image.str[:-4]).to_csv(caption_table, index=False)
    vocabulary = run(tmp_path / "out", text_encoder="bag-of-words").encoders["text"]["vocabulary"]
    training = rows_of(tmp_path / "out").query("split == 'train'").index
    assert {word[4:] for word in vocabulary if word.startswith("only")} == set(training)


def test_each_tower_is_loaded_once_and_each_distinct_entry_encoded_once(run, caption_table, tmp_path, monkeypatch):
    shutil.copy(tmp_path / "1.jpg", tmp_path / "2.jpg")
    towers, encoded = [], {"image": [], "text": []}

    def tower(folder, name, modality, real=base.Tower):
        towers.append(modality)
        return real(folder, name, modality)

    def encode(self, items, real=FastEncoder.encode):
        items = list(items)
        encoded[self.record["modality"]] += items
        return real(self, items)

    monkeypatch.setattr(base, "Tower", tower)
    monkeypatch.setattr(FastEncoder, "encode", encode)
    run(tmp_path / "out")
    assert sorted(towers) == ["image", "text"]
    assert len(encoded["image"]) == 29
    assert sorted(encoded["text"]) == sorted(set(pd.read_csv(caption_table).text))
    np.testing.assert_array_equal(*rows_of(tmp_path / "out").image[["1", "2"]])


def test_copies_of_a_picture_share_a_split(run, tmp_path):
    for number in range(15):
        shutil.copy(tmp_path / f"{number}.jpg", tmp_path / f"{number + 15}.jpg")
    run(tmp_path / "out")
    splits = rows_of(tmp_path / "out").split
    assert set(splits) == {"train", "val", "test"}
    assert all(splits[str(number)] == splits[str(number + 15)] for number in range(15))


def test_bad_images_are_named_before_any_encoder_is_loaded(run, caption_table, tmp_path):
    (tmp_path / "3.jpg").unlink()
    (tmp_path / "4.jpg").write_bytes((tmp_path / "4.jpg").read_bytes()[:-40])
    (tmp_path / "5.jpg").write_text("<html>Not found</html>")
    with pytest.raises(UserError) as refusal:
        run(tmp_path / "out", image_encoder=str(tmp_path / "absent"))
    files = pd.read_csv(caption_table).image.tolist()
    for file, cause in {"3.jpg": "is missing", "4.jpg": "cannot be read", "5.jpg": "is damaged"}.items():
        assert f"captions.csv, line {files.index(file) + 2}: The image {tmp_path / file} {cause}" in str(refusal.value)
    assert not list(tmp_path.glob("*out*"))


def test_an_interrupted_run_resumes_and_redoes_only_what_changed(run, tmp_path, monkeypatch):
    encoded = []

    def load_images(images, real=chunks.load_images):
        encoded.append([image.path for image in images])
        if len(encoded) == 3:
            raise KeyboardInterrupt
        return real(images)

    monkeypatch.setattr(chunks, "load_images", load_images)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    Image.new("RGB", (9, 9), "yellow").save(encoded[0][2])
    resumed = run(tmp_path / "out")
    assert [len(paths) for paths in encoded[3:]] == [8, 8, 6]
    assert encoded[1] not in encoded[3:]
    assert [path.name for path in tmp_path.glob("*out*")] == ["out"]
    assert resumed.fingerprint == run(tmp_path / "whole").fingerprint
