import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from csan_dist.tracking import lease
from csan_dist.tracking.attempt import attempt
from csan_dist.tracking.lease import InUse, hold
from csan_dist.training.records import TrainingFolder
from csan_dist.training.request import make_spec
from data_loaders.common.storage import Location

HOLDER = """
import sys, time
from csan_dist.tracking.lease import hold
from data_loaders.common.storage import Location
with hold(Location.of(sys.argv[1]), expiry=1):
    print(flush=True)
    time.sleep(60)
"""


@pytest.fixture
def holder(tmp_path):
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_a_live_holder_is_named_and_a_dead_one_gives_way_at_once(holder, tmp_path):
    with pytest.raises(InUse, match=f"process {holder.pid}"), hold(Location.of(tmp_path)):
        pass
    holder.kill()
    holder.wait()
    with hold(Location.of(tmp_path), expiry=1e6):
        assert len(Location.of(tmp_path / "lease").names()) == 1


def test_a_holder_on_another_machine_counts_as_live_while_it_renews(holder, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "machine_id", lambda: "elsewhere")
    with pytest.raises(InUse), hold(Location.of(tmp_path), expiry=30):
        pass
    holder.kill()
    with hold(Location.of(tmp_path), expiry=0.5):
        assert len(list((tmp_path / "lease").glob("*.json"))) == 1


def test_of_claimants_that_start_together_one_wins(tmp_path):
    start, refused = threading.Barrier(4), threading.Semaphore(0)

    def claim(_):
        start.wait()
        try:
            with hold(Location.of(tmp_path)):
                return all(refused.acquire(timeout=10) for _ in range(3))
        except InUse:
            refused.release()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(claim, range(4)), key=bool) == [None, None, None, True]


@pytest.mark.parametrize(("handler", "stopped_by"), [("default_int_handler", "SIGINT"), ("SIG_IGN", "SIGTERM")])
def test_a_holder_that_was_displaced_stops(tmp_path, handler, stopped_by):
    code = f"import signal; signal.signal(signal.SIGINT, signal.{handler}){HOLDER}"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        next((tmp_path / "lease").glob("*.json")).unlink()
    assert process.returncode == -signal.Signals[stopped_by]


# Every write after the claim hangs, as on a stalled disk, until a line arrives on standard input.
STALLING_HOLDER = """
import sys, time
from csan_dist.tracking.lease import hold
from data_loaders.common.storage import Location

def stall(location, *content, write=Location.write, **options):
    print("stalled", flush=True)
    sys.stdin.readline()
    write(location, *content, **options)

with hold(Location.of(sys.argv[1]), expiry=1):
    Location.write = stall
    try:
        time.sleep(30)
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


def test_a_holder_whose_renewal_stalls_stops_and_does_not_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "machine_id", lambda: "elsewhere")
    command = [sys.executable, "-c", STALLING_HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as stalled:
        assert stalled.stdout.readline() == "stalled\n"
        with hold(Location.of(tmp_path), expiry=0.3) as taken:
            assert stalled.stdout.readline() == "stopped\n"
            stalled.communicate("\n")
            assert [claim.name for claim in (tmp_path / "lease").glob("*.json")] == [taken.claim.name]


def test_a_holder_that_was_displaced_leaves_the_outcome_to_its_successor(dataset, tmp_path):
    folder = TrainingFolder(Location.of(tmp_path))

    def lose_the_run():
        with attempt(folder, make_spec(dataset), None, None, None):
            next((tmp_path / "lease").glob("*.json")).unlink()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lose_the_run()
    assert folder.outcome() is None
