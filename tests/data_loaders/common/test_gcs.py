"""Whole commands on gs:// storage."""

import os
import signal
from contextlib import contextmanager
from dataclasses import replace

import pytest

import csan_dist
from data_loaders.common.storage import Location
from data_loaders.datasets.writer import write_dataset
from tests.support import SMALL, make_items, wait_for


def test_deleting_what_is_not_there_is_no_error(new_address):
    target = Location.of(new_address)
    target.delete()
    (target / "inner" / "file").write(b"x")
    for _ in range(2):
        target.delete()
        assert not target.exists()
    with pytest.raises(FileNotFoundError):
        target.read()


def test_a_folder_lists_its_subfolders_and_counts_as_occupied_by_them(new_address):
    target = Location.of(new_address)
    (target / "a" / "b" / "file").write(b"x")
    with pytest.raises(csan_dist.UserError, match="already exists"):
        target.refuse_if_occupied()
    (target / "file").write(b"x")
    assert target.names() == ["a", "file"]


def test_ctrl_c_does_not_publish_a_part_of_an_object(gcs):
    real = Location.of(gcs("interrupted"))

    class Interrupting:
        """The real filesystem, with a Ctrl-C between opening a stream and writing to it."""

        @contextmanager
        def open_output_stream(self, *arguments, **options):
            with real.filesystem.open_output_stream(*arguments, **options) as stream:
                os.kill(os.getpid(), signal.SIGINT)
                yield stream

    with pytest.raises(KeyboardInterrupt):
        replace(real, filesystem=Interrupting()).write(b"first ", b"second")
    assert wait_for(lambda: real.is_file() and real.read(), seconds=10) == b"first second"


def test_a_run_is_interrupted_resumed_sent_to_mlflow_and_searched(gcs, storage, monkeypatch):
    monkeypatch.setenv("CSAN_CHECKPOINT_SECONDS", "0")
    data, runs, index = gcs("data"), gcs("runs"), gcs("index")
    write_dataset(make_items(), Location.of(data))

    def interrupt(epoch):
        if epoch.epoch == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        csan_dist.train(data, storage=runs, settings=SMALL, name="run", on_epoch=interrupt)
    result = csan_dist.train(data, storage=runs, settings=SMALL, name="run")
    assert result.resumed_from_epoch
    assert [epoch.epoch for epoch in result.history] == [1, 2, 3, 4]
    assert csan_dist.evaluate(gcs("runs/run"), data).map == result.test.map

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{storage}/mlflow.db")
    assert list(csan_dist.sync(runs).runs) == ["run"]
    csan_dist.build_index("models:/data-csan/1", data, index)
    assert len(csan_dist.search(index, id="id0", modality="image", k=3).results) == 3
