"""An index follows raw files, and reads and encodes only those that changed."""

import os
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import csan_dist
from csan_dist import Index, UserError
from csan_dist.cli.index import describe
from csan_dist.searching import fingerprints, raw_gallery
from data_loaders.common.storage import Location
from tests.data_loaders.sources.raw.raw_files import picture, saved, shard


@pytest.fixture
def work(monkeypatch):
    """Counts the images that are read, and the images and texts that are encoded. Files count as settled at once."""
    counts, check, encode = Counter(), raw_gallery.check_images, raw_gallery.encode_rows
    monkeypatch.setattr(fingerprints, "_SETTLING_SECONDS", -1)
    monkeypatch.setattr(raw_gallery, "check_images", lambda images: counts.update(read=len(images)) or check(images))
    monkeypatch.setattr(
        raw_gallery,
        "encode_rows",
        lambda encoder, items: counts.update({encoder.record["modality"]: len(items)}) or encode(encoder, items),
    )
    return counts


@pytest.fixture
def follow(tiny_models, tmp_path, work):
    def update(source, out="index", **options):
        work.clear()
        return csan_dist.build_index(str(tiny_models / "clip"), source, tmp_path / out, update=True, **options)

    return update


def contents(index):
    opened = Index(index)
    frames = (opened.search(text="red", among=modality, k=99).to_frame() for modality in opened.card.modalities)
    return pd.concat(frame.drop(columns="rank").sort_values("id") for frame in frames).reset_index(drop=True)


def test_only_changed_images_and_captions_are_read_and_encoded(follow, work, tmp_path):
    for number in range(8):
        saved(tmp_path, picture(number, "BMP"), f"photos/{number}.bmp")
    lines = ["sku,name,price", *(f"{number},{['red', 'blue shape'][number % 2]},1" for number in range(7))]
    table = saved(tmp_path, "\n".join(lines), "catalog.csv")
    follow(table, image_column="photos/{sku}.bmp", text_column="name", id_column="sku")
    assert work == {"read": 7, "image": 7, "text": 2}
    assert (describe(follow(table)).splitlines()[0], +work) == ("The index is up to date.", {})

    swapped = tmp_path / "photos/0.bmp"
    then = swapped.stat()
    swapped.write_bytes(picture(20, "BMP"))
    os.utime(swapped, ns=(then.st_atime_ns, then.st_mtime_ns))
    assert swapped.stat().st_size == then.st_size
    (tmp_path / "photos/1.bmp").touch()
    lines[3:6] = ["2,green,1", "3,blue shape,9", "7,red,1"]
    card = follow(saved(tmp_path, "\n".join(lines), "catalog.csv"))
    assert work == {"read": 3, "image": 2, "text": 1}
    assert describe(card).startswith("Added 1, changed 3 and removed 1 items")
    follow(table, "fresh", image_column="photos/{sku}.bmp", text_column="name", id_column="sku")
    pd.testing.assert_frame_equal(contents(tmp_path / "index"), contents(tmp_path / "fresh"), atol=1e-5)


def test_a_file_that_was_written_just_now_is_read_again_next_time(follow, work, tmp_path, monkeypatch):
    saved(tmp_path, picture(1), "photos/a.png")
    monkeypatch.setattr(fingerprints, "_SETTLING_SECONDS", 60)
    follow(tmp_path / "photos")
    monkeypatch.setattr(fingerprints, "_SETTLING_SECONDS", 0)
    for expected in ({"read": 1}, {}):
        assert (follow(tmp_path / "photos").version, +work) == (1, expected)


def test_moved_files_are_not_encoded_again_even_if_all_ids_change(follow, work, tmp_path):
    for number in range(30):
        saved(tmp_path, picture(number), f"photos/2023/{number}.png")
    follow(tmp_path / "photos")
    shutil.copytree(tmp_path / "photos/2023", tmp_path / "photos/2024")
    assert (follow(tmp_path / "photos").items, +work) == (60, {"read": 30})


def test_images_that_cannot_be_read_for_a_while_keep_their_vectors(follow, work, tmp_path):
    for number in range(3):
        saved(tmp_path, picture(number), f"drive/{number}.png")
    table = saved(tmp_path, "image,text\n" + "".join(f"drive/{number}.png,red\n" for number in range(3)))
    follow(table)
    before = contents(tmp_path / "index")
    (tmp_path / "drive").rename(tmp_path / "unmounted")
    card = follow(table)
    assert set(card.stale) == {"0", "1", "2"} and "Kept 3 items" in describe(card)
    pd.testing.assert_frame_equal(contents(tmp_path / "index"), before)

    (tmp_path / "unmounted").rename(tmp_path / "drive")
    saved(tmp_path, picture(1)[:40], "drive/1.png")
    assert (list(follow(table).stale), work["image"]) == (["1"], 0)
    card = follow(table, force=True)
    assert (card.items, card.stale, len(card.left_out)) == (2, {}, 1)


@pytest.mark.parametrize("fault", ["shard", "link", "line", "sidecar"])
def test_no_item_is_dropped_because_a_part_of_the_source_cannot_be_read(follow, tmp_path, fault):
    source = tmp_path / "source"
    source.mkdir()
    if fault == "shard":
        shard(source / "0.tar", [("a.png", picture(0))])
        broken = shard(source / "1.tar", [("b.png", picture(1))])
    else:
        saved(source, picture(0), "a.png")
        saved(tmp_path, picture(1), "drive/b.png")
        broken = saved(tmp_path, "red", "drive/b.txt")
        (source / "linked").symlink_to(tmp_path / "drive")
    if fault == "line":
        source = broken = saved(source, "image,text,price\na.png,red,1\nlinked/b.png,red,2\n")
    assert follow(source).items == 2

    if fault == "link":
        (tmp_path / "drive").rename(tmp_path / "unmounted")
    else:
        broken.write_bytes({"shard": b"cut", "sidecar": b"\xff", "line": broken.read_bytes()[:-1] + b",,,x\n"}[fault])
    with pytest.raises(UserError, match="a part of the source cannot be read"):
        follow(source)
    assert Index(tmp_path / "index").card.version == 1
    assert follow(source, force=True).changes.total == 1


@pytest.mark.parametrize("store", ["disk", "gcs"])
@pytest.mark.parametrize("form", ["files", "tar", "parquet"])
def test_each_form_on_each_store_is_followed_and_gives_its_pictures(follow, work, tmp_path, request, store, form):
    address = request.getfixturevalue("gcs")(f"{tmp_path.name}") if store == "gcs" else str(tmp_path / "source")

    def publish(pictures):
        if form == "tar":
            pictures = {"all.tar": shard(tmp_path / "all.tar", pictures.items()).read_bytes()}
        elif form == "parquet":
            cells = [{"bytes": content, "path": name} for name, content in pictures.items()]
            pictures = {"all.parquet": pd.DataFrame({"image": cells}).to_parquet()}
        for name, content in pictures.items():
            (Location.of(address) / name).write(content)

    publish({"a.png": picture(1), "b.png": picture(2)})
    follow(address)
    assert (follow(address).changes.total, +work) == (0, {})
    publish({"a.png": picture(1), "b.png": picture(3, "BMP")})
    assert (follow(address).changes.changed, work["image"]) == (1, 1)
    index = Index(tmp_path / "index")
    assert [index.image_bytes(id) for id in "ab"] == [picture(1), picture(3, "BMP")]
    Location.of(address).delete()
    assert index.image_bytes("a") is None


def test_an_approximate_index_of_images_is_measured_on_phrases_which_no_update_encodes_again(follow, tmp_path):
    saved(tmp_path, picture(0), "photos/a.png")
    sample = follow(tmp_path / "photos", approximate=True).stored_name("image-sample.npy")
    index = Index(tmp_path / "index")
    phrase = index.model.embed(index.encode(["red dog"], "text"), "text")[0]
    assert (np.load(tmp_path / "index" / sample) @ phrase).max() == pytest.approx(1, abs=1e-5)
    saved(tmp_path, picture(1), "photos/b.png")
    assert sample in follow(tmp_path / "photos").files


def test_raw_items_are_added_by_id_or_not_at_all(follow, tmp_path):
    paths = [saved(tmp_path, picture(number), f"{number}.png") for number in range(3)]
    follow(saved(tmp_path, "sku,name,price\n0,red,1\n"), image_column="{sku}.png", text_column="name", id_column="sku")
    index = Index(tmp_path / "index")
    index.add({"sku": 1, "name": "blue", "price": 2})
    index.add([{"sku": 7, "image": paths[2].read_bytes()}])
    assert [index.search(image=path, among="image", k=1).results[0].id for path in paths] == list("017")
    assert index.search(text="blue", among="text", where={"price": 2}).results[0].caption == "blue"
    for items, message in [
        ([{"id": "v", "image": paths[0]}, {"id": "w", "image": "gone.png"}], "gone.png is missing"),
        ({"image": paths[0]}, "needs an `id`"),
    ]:
        with pytest.raises(UserError, match=message):
            index.add(items)
    assert index.latest().card.items == 3
