import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from csan_dist.tracking import lease
from csan_dist.tracking.lease import InUse, hold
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
        assert len(list((tmp_path / "lease").iterdir())) == 1


def test_a_holder_on_another_machine_counts_as_live_while_it_renews(holder, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_machine", lambda: "elsewhere")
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
        while process.poll() is None:
            for claim in (tmp_path / "lease").glob("*.json"):
                claim.unlink(missing_ok=True)
            time.sleep(0.05)
    assert process.returncode == -signal.Signals[stopped_by]
