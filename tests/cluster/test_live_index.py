"""An index on S3, with two updaters at once and one that is killed."""

import subprocess
import sys

import numpy as np
import pytest

import csan_dist
from csan_dist import Index
from data_loaders.common.storage import Location
from tests.searching.test_updates import FORMAT_1, data_files
from tests.support import wait_for

pytestmark = pytest.mark.cluster

INDEX = "s3://csan/live-index"
WRITER = """
import itertools, sys
from csan_dist import Index
index = Index(sys.argv[1])
for number in itertools.count():
    index.add({"id": f"{sys.argv[2]} {number}", "image": [float(number)] * index.model.card.dims["image"]})
    print(number, flush=True)
"""


def test_readers_see_whole_versions_while_writers_race_and_are_killed(servers):
    csan_dist.build_index(FORMAT_1 / "models" / "csan", FORMAT_1 / "dataset", INDEX)
    cold, preloaded = Index(INDEX), Index(INDEX).preload()
    query = np.ones(preloaded.model.card.dims["text"])

    def found(index):
        hits = index.search(features=query, modality="text", k=9999).results
        assert len(hits) == index.card.items == 39 + index.card.version
        return {hit.id for hit in hits}

    writers = {
        name: subprocess.Popen([sys.executable, "-c", WRITER, INDEX, name], stdout=subprocess.PIPE) for name in "ab"
    }
    try:
        for items, writer in zip((50, 55), writers.values(), strict=True):
            wait_for(lambda items=items: len(found(preloaded.latest())) >= items)
            assert writer.poll() is None
            writer.kill()
    finally:
        for writer in writers.values():
            writer.kill()
    done = {f"{name} {int(line)}" for name, writer in writers.items() for line in writer.communicate()[0].split()}
    assert done <= found(cold) == found(Index(INDEX))
    assert len(found(preloaded)) == 40
    card = cold.remove("id0")
    assert data_files(INDEX) == {*card.files, *card.retired_files}
    Location.of(INDEX).delete()
