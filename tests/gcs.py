"""A Google Cloud Storage emulator on loopback."""

import socket
import subprocess
import sys
import uuid

import pytest

EMULATOR = """
import sys
from gcp_storage_emulator.server import create_server
server = create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket")
server.start()
print(flush=True)
sys.stdin.read()
server.stop()
"""


@pytest.fixture(scope="session")
def gcs():
    """Makes the URI of a path in the emulator's bucket. It is anonymous, so nothing looks for credentials."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # In a process of its own, because Arrow holds Python's global lock during some requests.
    command = [sys.executable, "-c", EMULATOR, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as emulator:
        emulator.stdout.readline()
        options = f"scheme=http&endpoint_override=127.0.0.1:{port}&retry_limit_seconds=5"
        yield lambda path: f"gs://anonymous@bucket/{path}?{options}"
        emulator.kill()


@pytest.fixture(params=["disk", "gcs"])
def new_address(request, tmp_path):
    """An unused place called `out`, alone in its folder, on each kind of storage."""
    if request.param == "disk":
        return str(tmp_path / "out")
    return request.getfixturevalue("gcs")(f"{uuid.uuid4().hex}/out")
