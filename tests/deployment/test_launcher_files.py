"""The cluster-launcher files, as `ray up` reads them once Ray's defaults are filled in."""

import socket
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

CLUSTER = Path(__file__).parents[2] / "cluster"

each_file = pytest.mark.parametrize("name", ["own-machines.yaml", "aws.yaml"])


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def fail(*arguments, **_):
        # pytest.fail is no Exception, so a library's retries cannot swallow it.
        pytest.fail(f"Reached for the network: {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    monkeypatch.setattr(socket.socket, "connect", fail)
    monkeypatch.setattr(socket.socket, "connect_ex", fail)


def prepared(name):
    return prepare_config(yaml.safe_load((CLUSTER / name).read_text()))


@each_file
def test_ray_accepts_the_file_but_not_a_misspelt_key(name):
    config = prepared(name)
    validate_config(config)
    config["docker"]["run_option"] = config["docker"].pop("run_options")
    with pytest.raises(jsonschema.ValidationError, match="run_option"):
        validate_config(config)


@each_file
def test_nodes_need_the_token_and_install_nothing(name):
    config = prepared(name)
    assert config["auth_mode"] == "token"
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


@each_file
def test_the_head_starts_quiet_with_a_private_dashboard_and_quick_health_checks(name):
    # A shell function stands in for Ray, and prints what it was given.
    script = ['ray() { if [ "$1" = start ]; then printf "%s\\n" "$@"; env; fi; }']
    script += prepared(name)["head_start_ray_commands"]
    given = subprocess.run(["bash", "-ec", "\n".join(script)], capture_output=True, text=True, check=True).stdout
    assert set(given.splitlines()) >= {
        "--head",
        "--dashboard-host=127.0.0.1",
        "--disable-usage-stats",
        "RAY_health_check_period_ms=2000",
        "RAY_health_check_timeout_ms=5000",
        "RAY_health_check_failure_threshold=3",
    }


@pytest.mark.parametrize("node_type", ["head", "gpu"])
def test_aws_nodes_leave_ray_no_room_for_its_open_defaults(node_type):
    node = prepared("aws.yaml")["available_node_types"][node_type]["node_config"]
    assert node["SecurityGroupIds"] and node["IamInstanceProfile"]
    assert node["MetadataOptions"]["HttpTokens"] == "required"
