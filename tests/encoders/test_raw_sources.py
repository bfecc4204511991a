"""`extract` and `index` on raw data that is imperfect, or in memory."""

import io
import os

import numpy as np
import pandas as pd
import pytest
import transformers
from PIL import Image

import csan_dist
from csan_dist.cli.index import describe
from csan_dist.encoders import load_encoder
from csan_dist.encoders.bag_of_words import BagOfWords
from csan_dist.reports.thumbnails import thumbnail
from tests.data_loaders.sources.raw.raw_files import picture, saved, shard


@pytest.fixture
def clip(tiny_models):
    return str(tiny_models / "clip")


def items_of(index):
    return pd.read_parquet(index / "items.parquet")


def test_extract_lists_every_problem_at_once_or_leaves_those_rows_out(clip, tmp_path):
    for number in range(12):
        saved(tmp_path, picture(number), f"{number}.png")
    good = [f"{number}.png,a red shape,x" for number in range(8)] + ["8.png,中文,x", f"9.png,{'red ' * 20},x"]
    bad = [*(f"gone{number}.png,red,y" for number in range(7)), ",red,x", "cut off", "10.png,red,x", "10.png,red,y"]
    table = saved(tmp_path, "\n".join(["image,text,label", *good, *bad]))
    with pytest.raises(csan_dist.UserError, match="Mend these 10, or pass --skip-bad-rows") as refusal:
        csan_dist.extract(table, tmp_path / "out", image_encoder=str(tmp_path / "absent"))
    assert all(f"line {line}:" in str(refusal.value) for line in range(12, 22))

    summary = csan_dist.extract(table, tmp_path / "out", image_encoder=clip, text_encoder=clip, skip_bad_rows=True)
    assert (sum(summary.splits.values()), summary.classes) == (10, ["x"])
    notes = " ".join(summary.notes)
    for expected in (
        "10 bad rows",
        "1 images are not named",
        "1 of 10 captions have no word",
        "12 tokens, and were cut",
    ):
        assert expected in notes


def test_a_data_frame_of_paths_bytes_and_pil_images_gives_what_files_give(clip, tmp_path):
    paths = [saved(tmp_path, picture(number), f"{number}.png") for number in range(9)]
    in_memory = [[path, path.read_bytes(), Image.open(path)][number % 3] for number, path in enumerate(paths)]
    summaries = []
    for name, images in (("files", paths), ("memory", in_memory)):
        frame = pd.DataFrame({"image": pd.Series(images, dtype=object), "text": "red", "score": range(9)})
        summaries.append(csan_dist.extract(frame, tmp_path / name, image_encoder=clip, text_encoder="bag-of-words"))
    assert summaries[0].fingerprint == summaries[1].fingerprint

    assert csan_dist.build_index(clip, frame, tmp_path / "index").modalities == ["image", "text"]
    assert csan_dist.search(tmp_path / "index", text="red", k=9).results[0].score <= 1
    assert items_of(tmp_path / "index").user_score.tolist() == list(range(9))


def test_index_reads_a_photo_library_and_lists_what_it_left_out(clip, tmp_path):
    photos = tmp_path / "photos"
    for name in ("2019/a.jpe", "@eaDir/a.jpe/THUMB.jpg", "#recycle/old.jpg", "$RECYCLE.BIN/old.jpg", "raw.dng"):
        saved(photos, picture(1, "JPEG"), name)
    saved(photos, picture(1, "JPEG"), os.fsdecode(b"caf\xe9.jpg"))
    saved(photos, picture(1, "JPEG")[:-30], "cut.jpg")
    load_encoder({"name": clip, "modality": "image"})  # This teaches Pillow HEIC.
    saved(photos, picture(2, "HEIF"), "phone.HEIC")
    card = csan_dist.build_index(clip, photos, tmp_path / "index")
    assert sorted(items_of(tmp_path / "index").id) == ["a", "phone"]
    assert set(card.left_out) == {f"{photos}/caf\\udce9.jpg", f"{photos}/cut.jpg", f"{photos}/raw.dng"}
    assert "Left out 3" in describe(card) and "raw.dng" in describe(card)


def test_index_takes_the_modality_that_is_asked_for(clip, tmp_path):
    members = [("a.png", picture(1)), ("a.txt", "red\n中文\nblue"), ("b.png", picture(2))]
    source = shard(tmp_path / "a.tar", members)
    assert csan_dist.build_index(clip, source, tmp_path / "images", modality="image").modalities == ["image"]
    assert thumbnail(items_of(tmp_path / "images").path[1]).startswith("data:image/jpeg")
    card = csan_dist.build_index(clip, source, tmp_path / "texts", modality="text")
    assert (card.modalities, items_of(tmp_path / "texts").caption.tolist()) == (["text"], ["red", "blue"])
    assert any("knows none of its words" in why for why in card.left_out.values())


@pytest.mark.parametrize("model", ["bert", "siglip"])
def test_only_a_text_of_unknown_tokens_gets_a_zero_vector(tiny_models, model):
    encoder = load_encoder({"name": str(tiny_models / model), "modality": "text"})
    assert encoder.encode(["中文 句子!", "red 中文", "red"]).any(axis=1).tolist() == [False, True, True]


def test_a_bag_of_words_reads_scripts_without_spaces_and_an_older_record_stays_as_it_was():
    encoder = load_encoder(BagOfWords.fit(["红色的风筝。", "蓝色的杯子。"]).record)
    query, kite, cup = encoder.encode(["一只风筝", "红色的风筝", "蓝色的杯子"])
    assert query @ kite > query @ cup == 0
    older = load_encoder({"name": "bag-of-words", "modality": "text", "vocabulary": ["红色的风筝"]})
    assert older.encode(["红色的风筝。"]).tolist() == [[1]]
    assert "splits_unspaced" not in BagOfWords.fit(["a red kite"]).record


def test_a_thin_image_is_not_blown_up_and_keeps_its_middle(tiny_models, tmp_path, monkeypatch):
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16})
    processor.save_pretrained(tmp_path)
    for name in ("config.json", "model.safetensors"):
        saved(tmp_path, (tiny_models / "vit" / name).read_bytes(), name)
    encoder = load_encoder({"name": str(tmp_path), "modality": "image"})
    thin = Image.fromarray(np.random.default_rng(0).integers(0, 255, (1, 2000, 3), dtype=np.uint8))
    expected = processor(images=thin, return_tensors="np")["pixel_values"]
    sizes, resize = [], Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda self, size, **how: sizes.append(size) or resize(self, size, **how)
    )
    content = io.BytesIO()
    thin.save(content, "PNG")
    np.testing.assert_allclose(encoder.prepare([content.getvalue()])["pixel_values"], expected, atol=0.05)
    assert sizes == [(320, 16)]


def test_labels_that_never_repeat_are_kept_as_a_column(clip, tmp_path):
    frame = pd.DataFrame({"image": list(map(picture, range(6))), "text": "red", "label": list("abcdef")})
    summary = csan_dist.extract(frame, tmp_path / "out", image_encoder=clip, text_encoder="bag-of-words")
    assert (sum(summary.splits.values()), summary.classes, summary.columns[-1]) == (6, [], "user_label")


@pytest.mark.parametrize("ending", ["tar.gz", "parquet"])
def test_a_container_that_is_cut_off_does_not_cost_the_others(clip, tmp_path, ending):
    noise = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 200, 3), dtype=np.uint8)).save(noise, "PNG")
    (tmp_path / "data").mkdir()
    cut, whole = (tmp_path / "data" / f"{number}.{ending}" for number in range(2))
    for path, image in ((cut, noise.getvalue()), (whole, picture(1))):
        if ending == "parquet":
            pd.DataFrame({"image": [image]}).to_parquet(path)
        else:
            shard(path, [(f"{path.name[0]}.png", image)])
    cut.write_bytes(cut.read_bytes()[:50_000])
    card = csan_dist.build_index(clip, tmp_path / "data", tmp_path / "index")
    assert card.items == 1 and str(cut) in card.left_out
