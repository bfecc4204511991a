"""Commands on a cluster that Ray's real autoscaler grows from a head with no CPU to two nodes of one imitated GPU.

The head is started as `ray.cluster_utils.AutoscalingCluster` starts it. That class itself reads a file which Ray's
wheel lacks, and runs `ray stop`, which would end the two other nodes as well.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from PIL import Image

from tests.cluster.conftest import running
from tests.cluster.jobs import PROJECT
from tests.support import SMALL, as_flags, csan, wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

HEAD_ID = "f" * 51 + "00000"
"""The id that Ray's fake node provider expects of the head."""
STORE_BYTES = 100_000_000
AUTOSCALER = {
    "cluster_name": "from-zero",
    "max_workers": 2,
    "idle_timeout_minutes": 0.4,
    "provider": {
        # Its own type, `fake_multinode`, needs the file that Ray's wheel lacks.
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD_ID,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {
            "resources": {"CPU": 1, "GPU": 1, "object_store_memory": STORE_BYTES},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 2,
        },
    },
    "auth": {},
    "upscaling_speed": 1.0,
    "file_mounts": {},
    "cluster_synced_files": [],
    "initialization_commands": [],
    "setup_commands": [],
    "head_setup_commands": [],
    "worker_setup_commands": [],
    "head_start_ray_commands": [],
    "worker_start_ray_commands": [],
}


class Cluster:
    def __init__(self, folder):
        self.gpu_log, self.hidden = folder / "gpus.log", folder / "hidden"
        """The nodes cannot see into `hidden`."""
        self.hidden.mkdir()
        # Without this file the dashboard probes cloud metadata addresses.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = os.environ | {
            "HOME": str(folder),
            "RAY_TMPDIR": str(folder),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_worker_niceness": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        # What belongs to the two other nodes and their servers.
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "MLFLOW_TRACKING_URI"):
            self.environment.pop(name, None)

    def csan(self, *arguments, **variables):
        return csan(*arguments, "--json", env=self.environment | {"RAY_ADDRESS": "127.0.0.1:6379"} | variables)

    def succeeds(self, *arguments):
        done = self.csan(*arguments, "--device", "gpu")
        assert done.returncode == 0, done.stderr
        assert "to add nodes for" in done.stderr and "Using GPUs" in done.stderr
        return json.loads(done.stdout)

    def refuses(self, *arguments, **variables):
        done = self.csan(*arguments, **variables)
        assert done.returncode == 2, done.stderr
        return done.stderr

    def nodes_that_worked(self):
        nodes, gpus = zip(*map(str.split, self.gpu_log.read_text().splitlines()), strict=True)
        assert set(gpus) == {"1"}
        return len(set(nodes))

    def is_at_zero(self):
        code = "import ray; ray.init('127.0.0.1:6379'); print(sum(node['Alive'] for node in ray.nodes()))"
        return subprocess.check_output([sys.executable, "-c", code], env=self.environment).split()[-1] == b"1"


@pytest.fixture(scope="module")
def head():
    assert "TWO_NODES_PID_2" in os.environ, "run these with `make test-cluster`, whose network has no way out"
    with tempfile.TemporaryDirectory() as name:  # pytest's folders are too long for the paths of Ray's sockets.
        folder = Path(name)
        cluster = Cluster(folder)
        (folder / "autoscaler.yaml").write_text(yaml.safe_dump(AUTOSCALER))
        variables = {
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
            "IMITATED_GPU_LOG": str(cluster.gpu_log),
            "PYTHONPATH": f"{Path(__file__).with_name('imitated_gpus')}:{PROJECT}",
        }
        script = (
            f"mount -t tmpfs tmpfs {cluster.hidden}; ray start --head --block --num-cpus 0 --num-gpus 0"
            f" --object-store-memory {STORE_BYTES} --autoscaling-config {folder}/autoscaler.yaml"
        )
        command = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-ec", script]
        log = folder / "head.log"
        with running(command, log, env=cluster.environment | variables | {"PYTHONUNBUFFERED": "1"}) as process:
            wait_for(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield cluster


@pytest.fixture
def cluster(head):
    """Each test starts from zero nodes, and must leave no request behind that keeps one running."""
    head.gpu_log.write_text("")
    yield head
    wait_for(head.is_at_zero, seconds=180, pause=5)


@pytest.fixture
def train(dataset, storage):
    return ["train", dataset.location.path, "--storage", storage, "--name", "run", *as_flags(SMALL)]


def test_what_cannot_run_is_refused_before_anything_is_recorded(cluster, train, storage):
    assert "--device gpu or --device cpu waits" in cluster.refuses(*train, "--workers", 1)
    too_many = cluster.refuses(*train, "--workers", 3, "--device", "gpu", CSAN_NODE_WAIT_SECONDS="3")
    assert "Waiting up to 3 s" in too_many and "of 3 GPU workers" in too_many
    on_a_gpu = [*train, "--workers", 1, "--device", "gpu"]
    assert "cannot see the storage" in cluster.refuses(*on_a_gpu, "--storage", cluster.hidden)
    cluster.gpu_log.unlink()
    assert "torch finds no CUDA GPU on the node" in cluster.refuses(*on_a_gpu)
    assert not (storage / "run").exists() and not (cluster.hidden / "run").exists()


def test_training_waits_for_its_nodes(cluster, train):
    result = cluster.succeeds(*train, "--workers", 2)
    assert {epoch["workers"] for epoch in result["history"]} == {2}
    assert cluster.nodes_that_worked() == 2


def test_a_campaign_grows_the_cluster(cluster, dataset, storage, tmp_path):
    # Long enough for the second node to arrive before the first has done all the trials.
    (tmp_path / "campaign.yaml").write_text("seconds: 60\nprune: false\nsearch:\n  lr: {log: [1e-3, 1e-2]}")
    settings = as_flags(SMALL | {"epochs": 40, "patience": 40})
    cluster.succeeds(
        "tune", dataset.location.path, "--storage", storage, "--campaign", tmp_path / "campaign.yaml", *settings
    )
    assert cluster.nodes_that_worked() == 2


def test_a_comparison_grows_the_cluster(cluster, dataset, storage):
    options = ["--methods", "csan", "--seeds", 8, *as_flags(SMALL | {"epochs": 100, "patience": 100})]
    (row,) = cluster.succeeds("compare", dataset.location.path, "--storage", storage, *options)["rows"]
    assert (row["runs"], row["failed"], cluster.nodes_that_worked()) == (8, 0, 2)


def test_extraction_waits_for_its_node(cluster, tiny_models, tmp_path):
    rows = ["image,text,label"]
    for number in range(20):
        Image.new("RGB", (16, 16), (number, 0, 0)).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,a red picture,{number % 2}")
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    encoders = ["--image-encoder", tiny_models / "vit", "--text-encoder", tiny_models / "bert"]
    result = cluster.succeeds(
        "extract", tmp_path / "captions.csv", "--out", tmp_path / "out", "--workers", 1, *encoders
    )
    assert (sum(result["splits"].values()), cluster.nodes_that_worked()) == (20, 1)
