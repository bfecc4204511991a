"""What killed writers leave behind is removed, and what live ones are writing is not."""

import os
import subprocess
import sys
import time

import pytest
from pyarrow.fs import FileSelector

import csan_dist
from data_loaders.common import partials
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location
from tests.support import SMALL

WRITER = """
import sys
from data_loaders.common.storage import Location
with Location.of(sys.argv[1]).new_folder() as folder:
    (folder / "theirs").write(b"x")
    print(flush=True)
    sys.stdin.readline()
"""
OF_0_2_0 = ".out.0123abcd.partial"
OF_ANOTHER_MACHINE = ".out.0123456789-12-34-0123abcd.partial"


def start_writer(address):
    writer = subprocess.Popen([sys.executable, "-c", WRITER, address], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    writer.stdout.readline()
    return writer


def fill(target):
    with target.new_folder() as folder:
        (folder / "ours").write(b"x")


def files_beside(target):
    entries = target.filesystem.get_file_info(FileSelector(target.parent.path, recursive=True))
    return sorted(entry.path.removeprefix(f"{target.parent.path}/") for entry in entries if entry.is_file)


def test_a_rerun_replaces_what_a_killed_writer_left(new_address):
    with start_writer(new_address) as writer:
        writer.kill()
    target = Location.of(new_address)
    fill(target)
    assert files_beside(target) == ["out/ours"]
    with pytest.raises(UserError, match="already exists"):
        fill(target)


def test_a_live_writer_is_left_alone(new_address):
    target = Location.of(new_address)
    with start_writer(new_address) as writer:
        (target.parent / "neighbour").write(b"x")
        if not target.is_local:
            with pytest.raises(UserError, match="already exists"):
                fill(target)
        writer.communicate(b"\n")
    assert files_beside(target) == ["neighbour", "out/theirs"]


@pytest.mark.parametrize("name", [OF_0_2_0, OF_ANOTHER_MACHINE])
def test_an_unknown_writers_folder_stays_until_it_can_no_longer_succeed(tmp_path, name):
    (tmp_path / name).mkdir()
    with Location.of(tmp_path / "out").new_folder() as folder:
        (folder / "ours").write(b"x")
        assert (tmp_path / name).exists()
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("name", [OF_0_2_0, OF_ANOTHER_MACHINE])
def test_an_unknown_writers_file_stays_until_it_has_long_been_idle(tmp_path, name):
    leftover, not_ours = tmp_path / name, tmp_path / ".other.0123abcd.partial"
    for file in (leftover, not_ours):
        file.touch()
    Location.of(tmp_path / "out").write(b"x")
    assert leftover.exists()
    for file in (leftover, not_ours):
        os.utime(file, (0, time.time() - 2 * partials.IDLE_FILE_SECONDS))
    Location.of(tmp_path / "out").write(b"x")
    assert sorted(tmp_path.iterdir()) == [not_ours, tmp_path / "out"]


def test_a_run_that_is_started_again_is_cleared_of_all_leftovers(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("csan_dist.tracking.store.Store.of", lambda storage: None)  # MLflow only takes time here.
    csan_dist.train(dataset.location.path, storage=tmp_path, settings=SMALL, name="run")
    (tmp_path / "run" / ".model.0123abcd.partial").mkdir()
    (tmp_path / "run" / "journal" / OF_ANOTHER_MACHINE).touch()
    csan_dist.train(dataset.location.path, storage=tmp_path, settings=SMALL, name="run")
    assert not list(tmp_path.rglob("*.partial"))
