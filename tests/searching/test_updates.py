"""Versions of an index: an update equals a fresh build, and readers see one version whatever happens to writers."""

import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import csan_dist
from csan_dist import Index, UserError
from csan_dist.searching import writing
from data_loaders.common.storage import Location
from tests.support import make_dataset, make_items

FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"
QUERY = np.linspace(-1, 2, 8)


def follow(model, items, folder, out=None, **options):
    items.to_parquet(folder / "items.parquet")
    return csan_dist.build_index(model, folder / "items.parquet", out or folder / "index", update=True, **options)


def everything(index, modality="text"):
    """All items in the order of one query's results, with their columns and scores."""
    hits = index.search(features=QUERY, modality=modality, k=9999, exact=True).results
    return [(hit.id, hit.columns, pytest.approx(hit.score, abs=1e-4)) for hit in hits]


def data_files(address):
    return {name for name in Location.of(address).names() if name not in ("index.json", "model", "lease")}


EDITS = st.lists(st.sampled_from(["add", "remove", "image", "column", "rename", "copy", "shuffle"]), max_size=3)


@pytest.mark.parametrize("method", ["cmsal", "dcmh"])
@settings(max_examples=8)
@given(st.lists(EDITS, min_size=3, max_size=4), st.integers(0, 999))
def test_any_updates_give_what_a_fresh_build_gives(models, catalog, method, updates, seed):
    rng, items, model = np.random.default_rng(seed), catalog(50), models(method)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        follow(model, items, folder)
        for number, edits in enumerate(updates):
            before = items
            for edit, row in zip(edits, rng.permutation(len(items) - 3), strict=False):
                new, items = catalog(1, seed=[number, row, 1], first=1000 * number + row + 100), items.copy()
                if edit in ("add", "copy"):
                    items = pd.concat([items, new if edit == "add" else items[row : row + 1].assign(id=new.id[0])])
                elif edit in ("remove", "shuffle"):
                    items = items.drop(row) if edit == "remove" else items.sample(frac=1, random_state=seed)
                else:
                    column, value = {"column": ("year", 1999), "rename": ("id", new.id[0])}.get(
                        edit, (edit, new.image[0])
                    )
                    items.at[row, column] = value
                items = items.reset_index(drop=True)
            changes = follow(model, items, folder).changes
            old, new = (
                {row.id: (row.image.tobytes(), row.year) for row in one.itertuples()} for one in (before, items)
            )
            assert (changes.added, changes.removed) == (len(new.keys() - old), len(old.keys() - new))
            assert changes.changed == sum(old[id] != new[id] for id in old.keys() & new)
            assert changes.encoded["image"] == len({row[0] for row in new.values()} - {row[0] for row in old.values()})
        follow(model, items, folder, folder / "fresh")
        updated, fresh = Index(folder / "index"), Index(folder / "fresh")
        for query in ({"modality": "text"}, {"modality": "image", "where": {"colour": "red"}}):
            found, expected = (one.search(id=items.id[-3:], k=99, **query).to_frame() for one in (updated, fresh))
            if method == "cmsal":  # Copies tie but for rounding. Hash codes tie exactly, so their order is compared.
                found, expected = (one.drop(columns="rank").sort_values(["query", "id"]) for one in (found, expected))
            pd.testing.assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True), atol=1e-4)


def test_readers_keep_their_version_and_old_files_are_cleared_away(models, catalog, tmp_path, new_address):
    items = catalog(60)
    follow(models(), items, tmp_path, new_address)
    (Location.of(new_address) / "notes.txt").write(b"mine")
    preloaded, cold, previous = Index(new_address).preload(), Index(new_address), Index(new_address)
    first = expected = everything(preloaded)
    assert preloaded.latest() is preloaded
    for number in range(1, 6):
        items = pd.concat([items[1:], catalog(1, seed=number, first=100 + number)])
        card = follow(models(), items, tmp_path, new_address)
        assert (card.version, everything(previous)) == (number + 1, expected)
        assert data_files(new_address) == {*card.files, *card.retired_files, "notes.txt"}
        previous, expected = Index(new_address), everything(Index(new_address))
    assert {id for id, _, _ in expected} == set(items.id)
    assert "image-gallery.npy" not in data_files(new_address)
    assert everything(cold) == everything(preloaded.latest()) == expected
    assert preloaded.latest().model is preloaded.model

    unchanged = follow(models(), items, tmp_path, new_address)
    assert (unchanged.changes.total, unchanged.files, unchanged.version) == (0, card.files, card.version)
    Location.of(new_address).delete()
    assert everything(preloaded) == first


def test_a_small_update_writes_no_main_file_and_its_reader_shares_it(models, catalog, tmp_path):
    follow(models(), catalog(100), tmp_path)
    index = Index(tmp_path / "index").preload()
    card = Index(tmp_path / "index").add(catalog(2, seed=1, first=100))
    assert {"image-gallery.npy", "text-gallery.npy"} < set(card.files)
    then, now = (
        one.read(lambda version: version.vectors("image").matrices("gallery")) for one in (index, index.latest())
    )
    assert now[0] is then[0] and len(now[1]) == 2


KILLED_AT_A_WRITE = """
import itertools, os, signal, sys
from csan_dist import Index
from csan_dist.searching import editing
from data_loaders.common.storage import Location

for last in map(int, sys.stdin):
    if (pid := os.fork()) == 0:
        counter = itertools.count()
        def dying(action):
            return lambda *args, **options: (
                os.kill(os.getpid(), signal.SIGKILL) if next(counter) == last else action(*args, **options)
            )
        os.replace, Location.delete = dying(os.replace), dying(Location.delete)
        Index(sys.argv[1]).add({"id": "item0", "image": [float(last)] * 8, "text": [1.0] * 8, "year": last})
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


def test_a_kill_at_any_step_leaves_one_whole_version_and_its_leftovers_do_not_pile_up(models, catalog, tmp_path):
    follow(models(), catalog(60), tmp_path)
    folder, outcomes = tmp_path / "index", []
    command = [sys.executable, "-c", KILLED_AT_A_WRITE, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        while not outcomes or outcomes[-1][0]:
            before, last = everything(Index(folder)), len(outcomes) * 2
            print(last, file=writer.stdin, flush=True)
            status, index = int(writer.stdout.readline()), Index(folder)
            is_new = index.items("item0")[0]["columns"]["year"] == last
            if is_new:
                score = index.model.embed([last] * 8, "image", "gallery") @ index.model.embed(QUERY, "text")
                assert ("item0", {"colour": None, "year": last}, score) in everything(index)
            else:
                assert everything(index) == before
            assert len(list(folder.iterdir())) <= 3 + 3 * 8
            outcomes.append((status, is_new))
    assert set(outcomes) == {(-9, False), (-9, True), (0, True)}
    assert {path.name for path in folder.iterdir()} - {"index.json", "model", "lease"} == {
        *index.card.files,
        *index.card.retired_files,
    }


def test_writers_at_once_lose_nothing_and_readers_see_no_mix(models, catalog, tmp_path):
    items = catalog(40)
    follow(models(), items, tmp_path)
    model, new = csan_dist.load_model(models()), catalog(12, seed=1, first=40)
    known = pd.concat([items, new]).set_index("id")
    scores = pd.Series(model.embed(np.stack(known.image), "image", "gallery") @ model.embed(QUERY, "text"), known.index)

    def write(rows):
        index = Index(tmp_path / "index")
        for row in rows:
            index.add(new[row : row + 1])

    with ThreadPoolExecutor(2) as pool:
        writers, seen = [pool.submit(write, range(start, 12, 2)) for start in (0, 1)], set()
        while not all(writer.done() for writer in writers):
            index = Index(tmp_path / "index")
            found = index.search(features=QUERY, modality="text", k=99).to_frame()
            assert len(found) == index.card.items == 39 + index.card.version
            np.testing.assert_allclose(found.score, scores[found.id], atol=1e-4)
            seen.add(index.card.version)
    assert [writer.result() for writer in writers] == [None, None] and len(seen) > 1
    assert {id for id, _, _ in everything(Index(tmp_path / "index"))} == set(known.index)


def test_items_are_added_replaced_and_removed_by_id(models, catalog, tmp_path):
    items = catalog(30)
    follow(models(), items, tmp_path)
    index = Index(tmp_path / "index")
    changes = index.add([{"id": 7, "image": items.image[1], "label": "new"}, {**items.iloc[2], "year": 1.5}]).changes
    assert (changes.added, changes.changed, changes.encoded) == (1, 1, {"image": 0, "text": 0})
    assert index.search(id="item1", modality="image", among="image", k=1).results[0].label == "new"
    assert index.search(id="item1", modality="text", where={"year": 1.5}).results[0].id == "item2"
    assert index.add({"id": "both", "text": items.text[0], "label": ["a", "b"]}).items == 32
    assert [item["label"] for item in index.items(["7", "both", "item0"])] == [["new"], ["a", "b"], None]
    assert index.remove(["item1", "7"]).changes.removed == 2
    before = everything(index)
    assert not {"item1", "7"} & {id for id, _, _ in before}

    for edit, argument, message in [
        (index.remove, ["item3", "item1"], "no item with the id 'item1'"),
        (index.remove, [*items.id.drop(1), "both"], "at least one item"),
        (index.add, {"image": items.image[0]}, "needs an `id`"),
        (index.add, {"id": "x", "image": [1.0]}, "rows of 8 numbers"),
        (index.add, {"id": "x", "image": [np.nan] * 8}, "NaN"),
        (index.add, {"id": "x", "image": items.image[0], "year": "old"}, "'year' holds double"),
        (index.add, [{"id": "x", "image": items.image[0]}] * 2, "given to several"),
        (index.add, {"id": "x", "text": "a dog"}, "no encoder"),
        (index.add, "photos", "data frame or a list"),
    ]:
        with pytest.raises(UserError, match=message):
            edit(argument)
    assert everything(Index(tmp_path / "index")) == before


def test_an_update_refuses_another_model_and_a_source_that_has_lost_most_items(models, catalog, tmp_path):
    follow(models(), catalog(60), tmp_path)
    with pytest.raises(UserError, match="was built by"):
        follow(models("dcmh"), catalog(60), tmp_path)
    with pytest.raises(UserError, match="would remove 50 of 60 items"):
        follow(models(), catalog(10), tmp_path)
    assert Index(tmp_path / "index").card.version == 1
    assert follow(models(), catalog(10), tmp_path, force=True).items == 10


def test_an_approximate_index_finds_added_items_and_no_removed_ones(models, catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_APPROXIMATE_DRIFT", 0.1)
    items = catalog(400)
    follow(models(), items, tmp_path)
    assert follow(models(), items, tmp_path, approximate=True).approximate_recall["image"] >= 0.98
    index, query = Index(tmp_path / "index"), {"features": items.text[0], "modality": "text"}
    best, faiss_file = [hit.id for hit in index.search(**query).results], index.card.stored_name("image.faiss")
    index.remove(best[:5])
    index.add(items[items.id == best[0]].assign(id="back"))
    assert faiss_file in index.card.files
    assert [hit.id for hit in index.search(**query, k=6).results] == ["back", *best[5:]]
    assert len(index.search(**query, k=999).results) == 396
    card = follow(models(), items[:300], tmp_path)
    assert faiss_file not in card.files and card.approximate_recall["image"] >= 0.98


def test_a_dataset_is_followed_with_the_options_that_built_the_index(tmp_path):
    model, options = FORMAT_1 / "models" / "csan", {"out": tmp_path / "index", "update": True}
    dims = tuple(csan_dist.load_model(model).card.dims.values())
    pairs = make_items(dims=dims)
    make_dataset(tmp_path / "first", pairs=pairs)
    csan_dist.build_index(model, tmp_path / "first", splits=["test"], modality="image", **options)
    pairs.image[[0, -1]] += 1
    make_dataset(tmp_path / "second", pairs=pairs)
    card = csan_dist.build_index(model, tmp_path / "second", **options)
    assert (card.items, card.changes.changed, card.changes.encoded) == (40, 1, {"image": 1})


def test_an_index_of_format_1_can_be_filtered_edited_and_updated(tmp_path):
    index = Index(shutil.copytree(FORMAT_1 / "index", tmp_path / "index")).preload()
    nearest, query = json.loads((FORMAT_1 / "expected.json").read_text())["nearest"], {"id": "id0", "modality": "text"}
    assert [hit.id for hit in index.search(**query, k=1, where={"id": nearest[1:]}).results] == nearest[1:2]
    index.remove(nearest[0])
    assert [hit.id for hit in index.search(**query, k=2).results] == nearest[1:]
    for encoded in (40, 0):
        card = csan_dist.build_index(
            FORMAT_1 / "models" / "csan", FORMAT_1 / "dataset", tmp_path / "index", update=True
        )
        assert (card.format, card.changes.encoded["image"]) == (2, encoded)
    assert [hit.id for hit in index.latest().search(**query, k=3).results] == nearest
