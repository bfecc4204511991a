"""The service follows its index through updates, a killed update, and worse."""

import gc
import os
import shutil
import weakref

import pytest

import csan_dist
from benchmarks.http_load import Running
from benchmarks.serving_updates import TEXT, UPDATES, Catalog, K, update_under_load
from csan_dist.serving import following
from tests.serving.running import running
from tests.support import wait_for


@pytest.fixture
def catalog(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "POLL_SECONDS", 0.01)
    catalog = Catalog(encoder, 400, tmp_path)
    catalog.write(0)
    csan_dist.build_index(encoder, catalog.file, catalog.index)
    return catalog


def hits_from(client):
    return client.get("/search", params={"text": TEXT, "k": K}).json()["results"]


def test_updates_and_a_killed_one_give_no_error_and_no_mixed_answer_and_old_versions_are_freed(catalog):
    versions = []
    with running(catalog.index) as client:
        first, service = hits_from(client), Running(os.getpid(), client.base_url.port)
        gc.disable()  # A collection may be long in coming, so an old version must go without one.
        try:
            observed = update_under_load(
                catalog, service, lambda: versions.append(weakref.ref(client.follower.current.index))
            )
            assert [version() is None for version in versions] == [True] * (UPDATES - 1) + [False]
        finally:
            gc.enable()
        last = hits_from(client)
        assert client.get("/search?text=red").headers["x-index-version"] == str(UPDATES + 1)
    assert observed.errors == []
    for editions in observed.editions:
        assert set(editions) == set(range(UPDATES + 1)) and editions == sorted(editions)
    old_scores_with_new_labels = [hit | {"label": last[-1]["label"]} for hit in first]
    assert catalog.edition_of(first[:10] + last[10:]) is catalog.edition_of(old_scores_with_new_labels) is None


def test_a_deleted_index_goes_on_answering_until_another_takes_its_place(catalog):
    with running(catalog.index) as client:
        shutil.rmtree(catalog.index)
        wait_for(lambda: client.get("/health").json()["status"] == "stale", seconds=10)
        assert catalog.edition_of(hits_from(client)) == 0
        catalog.write(3)
        csan_dist.build_index(catalog.encoder, catalog.file, catalog.index)
        wait_for(lambda: client.get("/health").json()["status"] == "ok", seconds=10)
        assert catalog.edition_of(hits_from(client)) == 3
