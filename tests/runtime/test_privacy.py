"""Watches real commands in a network of its own, where any outside host looks reachable."""

import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import CSAN, SMALL, as_flags

# Both ends of the link stay inside the namespace, and nothing answers as the gateway.
NETWORK = """
ip link set lo up
ip link add near type veth peer name far
ip address add 192.0.2.2/24 dev near
ip link set near up
ip link set far up
ip route add default via 192.0.2.1
"""
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-ec"]
STRACE = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-qq",
    "-yy",
    "-s0",
    "-e",
    "trace=connect,listen,bind,sendto,sendmsg,sendmmsg",
]


@pytest.fixture(scope="module")
def watch():
    if not all(map(shutil.which, ("unshare", "ip", "strace"))):
        pytest.skip("needs unshare, ip and strace")
    if subprocess.run([*ISOLATED, NETWORK], capture_output=True).returncode:
        pytest.skip("network namespaces cannot be made here")

    def run(command, folder):
        # Without what conftest.py sets: the product must be quiet by itself, and MLflow's is quiet in any CI or test.
        hidden = ("MLFLOW", "RAY", "AWS", "PYTEST", "CI", "GITHUB", "DO_NOT_TRACK", "ORT_", "HF_")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
        environment["RAY_ADDRESS"] = "local"
        traced = [*ISOLATED, NETWORK + 'exec "$@"', "sh", *STRACE, "-o", folder / "trace", *command]
        done = subprocess.run(traced, capture_output=True, text=True, cwd=folder, env=environment)
        assert done.returncode == 0, done.stderr
        return done, *contacts((folder / "trace").read_text())

    return run


def contacts(trace):
    """The addresses that were sent to, and those that were listened on."""
    address = r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    sent = re.findall(rf"^\d+ +(?:connect|send\w+)\(.*?{address}", trace, re.MULTILINE)
    listening = re.findall(r"^\d+ +listen\(\d+<TCP(?:v6)?:\[(.*?)\]>", trace, re.MULTILINE)
    return set(sent), {name.rpartition(":")[0].strip("[]") or "0.0.0.0" for name in listening}


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_the_watch_sees_a_leak(watch, tmp_path):
    leak = "import socket as s; s.create_server(('', 0)); s.socket(type=s.SOCK_DGRAM).connect(('192.0.2.2', 9))"
    _, sent, listening = watch([sys.executable, "-c", leak], tmp_path)
    assert sent == {"192.0.2.2"}
    assert listening == {"0.0.0.0"}


def test_a_run_on_ray_stays_on_loopback(watch, dataset, storage):
    command = [*CSAN, "train", dataset.location.path, "--workers", "2", "--json", *as_flags(SMALL)]
    done, sent, listening = watch(command, storage.parent)
    result = json.loads(done.stdout)
    assert {epoch["workers"] for epoch in result["history"]} == {2}
    assert result["model_uri"] == "models:/blobs-csan/1"
    assert sent
    assert listening
    assert [address for address in sent | listening if not is_loopback(address)] == []


def test_converting_and_running_an_encoder_contacts_nobody(watch, convertible_models, caption_table, tmp_path):
    """Also looks for the identifier and the queue of events that ONNX Runtime would keep in the home folder."""
    script = f"""
import os, csan_dist
from csan_dist.encoders.fast import encoder
os.environ["HOME"] = os.environ["XDG_CACHE_HOME"] = {str(tmp_path / "home")!r}
encoder.CONVERSION_OPERATIONS = dict(float32=0, bfloat16=0)
model = {str(convertible_models / "dual")!r}
print(csan_dist.extract({str(caption_table)!r}, "data", image_encoder=model, text_encoder=model).precisions)
csan_dist.build_index(model, "data", "index")
csan_dist.search("index", text="a red shape")
"""
    (tmp_path / "home").mkdir()
    done, sent, listening = watch([sys.executable, "-c", script], tmp_path)
    assert done.stdout.strip() == str({"image": "int8", "text": "int8"})
    assert (sent, listening) == (set(), set())
    assert [path for path in (tmp_path / "home").rglob("*") if path.is_file()] == []
