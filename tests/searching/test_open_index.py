"""An `Index` that stays open: several queries at once, and a folder that is rebuilt under it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import csan_dist
from csan_dist import Index, UserError
from data_loaders.common.storage import Location
from tests.support import csan

STORED = Path(__file__).parents[1] / "formats" / "1" / "index"
BY_ID = {"id": "id0", "modality": "text", "exact": True}


def copy_index(address, *, reverse=False):
    """The stored index. With `reverse`, another build of it, whose files have the very same sizes."""
    for file in filter(Path.is_file, STORED.rglob("*")):
        content = file.read_bytes()
        if reverse and file.suffix == ".npy":
            matrix = np.load(file)
            content = content[: -matrix.nbytes] + matrix[::-1].tobytes()
        elif reverse and file.name == "model.json":
            content = content.replace(b'"epoch": ', b'"epoch":\t')
        (Location.of(address) / str(file.relative_to(STORED))).write(content)


def test_a_rebuilt_folder_is_never_mixed_with_what_was_opened(new_address):
    copy_index(new_address)
    cold, half_warm, warm = (Index(new_address) for _ in range(3))
    before = warm.search(**BY_ID)
    half_warm.search(**BY_ID | {"exact": False})
    Location.of(new_address).delete()
    copy_index(new_address, reverse=True)

    assert warm.search(**BY_ID) == before
    after = Index(new_address).search(**BY_ID)
    assert cold.search(**BY_ID) == warm.latest().search(**BY_ID) == after != before
    assert half_warm.search(**BY_ID) == before


def test_vectors_that_are_overwritten_in_place_are_not_ranked(tmp_path):
    index = Index(shutil.copytree(STORED, tmp_path / "index"))
    index.search(**BY_ID)
    shutil.copyfile(STORED / "text-gallery.npy", tmp_path / "index" / "image-gallery.npy")
    with pytest.raises(UserError, match="rebuilt"):
        index.search(**BY_ID)


def test_each_of_several_ids_is_answered():
    index, ids = Index(STORED), ["id3", "id0", "id3"]
    alone = [
        (number, hit.id) for number, id in enumerate(ids) for hit in index.search(id=id, modality="text", k=2).results
    ]
    assert [(hit.query, hit.id) for hit in index.search(id=np.array(ids), modality="text", k=2).results] == alone
    printed = csan("search", STORED, *(f"--id={id}" for id in ids), "--from=text", "-k2", "--device=cpu", "--json")
    assert [(hit["query"], hit["id"]) for hit in json.loads(printed.stdout)["results"]] == alone


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"id": ["id0", "nobody"], "modality": "text"}, "no item with the id 'nobody'"),
        ({"text": []}, "list of queries is empty"),
        ({"text": ["a", " "]}, "query is empty"),
        ({"text": [["a", "b"]]}, "must be a string, not list"),
        ({"text": {"a", "b"}}, "as a list, not as a set"),
        ({"text": "a", "device": "cuda"}, "Unknown device"),
    ],
)
def test_bad_queries_are_named(query, message):
    with pytest.raises(UserError, match=message):
        csan_dist.search(STORED, **query)
