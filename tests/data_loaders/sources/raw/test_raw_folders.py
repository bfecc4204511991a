"""Folders, shards, and images inside Parquet files."""

import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from csan_dist import UserError
from data_loaders.common.storage import Location
from data_loaders.sources.raw.collection import by_image
from data_loaders.sources.raw.options import RawOptions
from data_loaders.sources.raw.reader import local_image, read_raw
from tests.data_loaders.sources.raw.raw_files import items, items_with_problems, picture, saved, shard


@pytest.mark.parametrize(
    ("images", "texts", "splits"),
    [
        ("", "", None),
        ("images/", "texts/", None),
        ("test/", "test/", ["test"] * 2),
        ("img/val/", "txt/val/", ["val"] * 2),
    ],
)
def test_class_folders(tmp_path, images, texts, splits):
    for name in ("bus", "train"):
        saved(tmp_path, "", f"{images}{name}/1.JPG")
        saved(tmp_path, "", f"{images}{name}/._1.JPG")
        saved(tmp_path, f"\ufeffA {name}.\r\n\r\nRed.\r\n", f"{texts}{name}/1.txt")
    collection = items(tmp_path)
    assert collection.captions == [("A bus.", "Red."), ("A train.", "Red.")]
    assert collection.labels.names() == [["bus"], ["train"]]
    assert (collection.splits if splits is None else collection.splits.tolist()) == splits

    (tmp_path / f"{texts}bus/1.txt").unlink()
    assert items(tmp_path).captions == [(), ("A train.", "Red.")]
    saved(tmp_path, "\n", f"{texts}train/1.txt")
    with pytest.raises(UserError, match=r"No image has a text: .*bus/1.JPG, for one, has no 1.txt"):
        items(tmp_path)


@pytest.mark.parametrize(
    ("folders", "splits"), [(["gallery", "gallery"], None), (["gallery", "query"], ["database", "test"])]
)
def test_a_folder_is_a_database_only_beside_another_split(tmp_path, folders, splits):
    for folder, name in zip(folders, ["bus", "car"], strict=True):
        saved(tmp_path, "", f"{folder}/{name}/1.jpg")
        saved(tmp_path, "Red.", f"{folder}/{name}/1.txt")
    collection = items(tmp_path)
    assert collection.labels.names() == [["bus"], ["car"]]
    assert (collection.splits if splits is None else collection.splits.tolist()) == splits


def tree(root, folders):
    for number, folder in enumerate(folders):
        saved(root, "", f"{folder}/{number}.jpg")
        saved(root, "Red.", f"{folder}/{number}.txt")
    return root


@pytest.mark.parametrize(
    ("folders", "classes", "splits"),
    [
        (["eval/cat", "train/dog"], ("cat", "dog"), ["test", "train"]),
        (["eval", "test", "train"], (), ["val", "test", "train"]),
        (["train2017", "val2017"], (), ["train", "val"]),
        (["cat/train", "dog/test"], ("cat", "dog"), ["train", "test"]),
        (["bus/test", "train/train"], ("bus", "train"), ["test", "train"]),
        (["00000", "00001"], (), None),
        (["part-1/cat", "part-2/dog"], ("cat", "dog"), None),
        (["100APPLE", "101APPLE"], (), None),
        (["0", "1"], ("0", "1"), None),
        (["steam_train", "toy_train"], ("steam_train", "toy_train"), None),
    ],
)
def test_split_folders_and_shard_folders_are_not_classes(tmp_path, folders, classes, splits):
    found = items(tree(tmp_path, folders))
    assert (found.labels.classes, found.splits if splits is None else found.splits.tolist()) == (classes, splits)
    assert found.notes


def test_unclear_folders_are_settled_by_naming_the_level(tmp_path):
    tree(tmp_path, ["extra/007", "train/008"])
    with pytest.raises(UserError, match="could be splits or classes"):
        items(tmp_path)
    assert items(tmp_path, label_column="folder2").labels.classes == ("007", "008")


def test_a_bad_text_file_costs_only_its_image(tmp_path):
    saved(tree(tmp_path, ["a", "a"]), "café".encode("cp1252"), "a/1.txt")
    found = items_with_problems(tmp_path)
    assert found.ids == ["0"] and "1.txt is not UTF-8" in found.problems[0].cause


def test_hugging_face_metadata_in_split_folders(tmp_path):
    saved(tmp_path, '{"file_name": "a.png", "text": "x", "rating": 1}\n', "train/metadata.jsonl")
    saved(tmp_path, "file_name,text\nb.png,y\n", "test/metadata.csv")
    for name in ("train/a.png", "test/b.png", "test/unlisted.png"):
        saved(tmp_path, "", name)
    found = items(tmp_path)
    assert (found.ids, found.splits.tolist()) == (["b", "a"], ["test", "train"])
    assert found.columns["rating"].to_pylist() == [None, 1]
    assert list(map(str, read_raw(tmp_path).unlisted)) == [f"{tmp_path}/test/unlisted.png"]
    assert by_image(read_raw(tmp_path, RawOptions(is_gallery=True)), reads_splits=False).ids == ["b", "a", "unlisted"]


def samples(numbers):
    for n in numbers:
        yield from [(f"{n}.png", picture(n)), (f"{n}.txt", f"text {n}")]
        yield f"{n}.json", json.dumps({"caption": f"text {n}", "width": n})


def write_parquet(path, numbers):
    images = [{"bytes": picture(n), "path": f"{n}.png"} for n in numbers]
    table = pa.table({"image": images, "text": [f"text {n}" for n in numbers], "width": numbers})
    pq.write_table(table, path, row_group_size=2)


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("ending", ["tar", "tar.gz", "parquet"])
def test_packed_images_are_read_back_in_any_order(tmp_path, request, ending, is_remote):
    for name, numbers in ((f"train-000.{ending}", [0, 1, 2]), (f"val-000.{ending}", [3])):
        write_parquet(tmp_path / name, numbers) if ending == "parquet" else shard(tmp_path / name, samples(numbers))
    source = request.getfixturevalue("gcs")(tmp_path.name) if is_remote else tmp_path
    for file in tmp_path.iterdir() if is_remote else ():
        (Location.of(source) / file.name).write(file.read_bytes())
    found = items(source)
    assert (found.ids, found.captions[3], found.splits.tolist()) == (list("0123"), ("text 3",), ["train"] * 3 + ["val"])
    assert {name: column.to_pylist() for name, column in found.columns.items()} == {"width": [0, 1, 2, 3]}
    for number in (1, 0, 2, 3, 1):
        assert found.images[number].load() == picture(number)
        assert is_remote or local_image(found.paths[number]) == picture(number)


def test_a_table_and_its_images_on_an_object_store(request):
    address = request.getfixturevalue("gcs")
    folder = Location.of(address("table"))
    (folder / "img/a.png").write(picture(1))
    (folder / "c.csv").write(b"image,text\nIMG\\A.png,x\nimg/gone.png,y\n")
    found = items(address("table/c.csv"))
    assert (found.paths[0], found.images[0].load()) == ("gs://bucket/table/img/a.png", picture(1))
    with pytest.raises(UserError, match="is missing"):
        found.images[1].load()


def test_hugging_face_classes_get_their_names(tmp_path):
    features = json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})
    table = pa.table({"jpg": [picture(1), picture(2), picture(1)], "text": list("xyz"), "label": [1, -1, 1]})
    pq.write_table(table.replace_schema_metadata({"huggingface": features}), tmp_path / "a.parquet")
    found = items(tmp_path / "a.parquet")
    assert (found.captions, found.labels.names()) == ([("x", "z"), ("y",)], [["dog"], []])


def test_members_cannot_reach_outside_their_shard(tmp_path):
    link = tarfile.TarInfo("link.png")
    link.type, link.linkname = tarfile.SYMTYPE, str(saved(tmp_path, picture(5), "private.png"))
    outside = [("../up.png", picture(1)), (f"{tmp_path}/absolute.png", picture(2)), link]
    found = items_with_problems(shard(tmp_path / "a.tar", [*samples([0]), *outside]))
    assert (found.ids, len(found.problems)) == (["0"], 3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tar", "private.png"]


@pytest.mark.parametrize("damage", ["cut at a header", "cut in a member", "bad header", "huge member"])
def test_a_damaged_shard_is_never_taken_for_a_whole_one(tmp_path, damage):
    content = shard(tmp_path / "a.tar", samples([0, 1])).read_bytes()
    with tarfile.open(tmp_path / "a.tar") as archive:
        member = archive.getmember("1.png")
    member.size = 1 << 32
    rest = {
        "cut at a header": b"",
        "cut in a member": content[member.offset : member.offset_data + 9],
        "bad header": b"x" * 512 + content[member.offset + 512 :],
        "huge member": member.tobuf(tarfile.GNU_FORMAT),
    }
    found = items_with_problems(saved(tmp_path, content[: member.offset] + rest[damage], "a.tar"))
    assert found.ids[0] == "0" and [problem.item for problem in found.problems] == [f"{tmp_path}/a.tar"]
