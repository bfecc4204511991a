"""mlflow/start.sh, with a stand-in for MLflow. `make test-cluster` runs it with the real one."""

import configparser
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

START = Path(__file__).parents[2] / "mlflow" / "start.sh"
REQUIRED = {
    "MLFLOW_BACKEND_STORE_URI": "postgresql://mlflow:p%40ss$word@127.0.0.1/mlflow",
    "MLFLOW_ARTIFACTS_DESTINATION": "s3://bucket/mlflow",
    "MLFLOW_AUTH_ADMIN_PASSWORD": "twelve-chars",
    "MLFLOW_FLASK_SERVER_SECRET_KEY": "k" * 32,
}
# It reads the configuration from a child without its descriptors, as MLflow's workers do.
STAND_IN = f"""#!{sys.executable}
import json, os, subprocess, sys
config = subprocess.check_output(["cat", os.environ["MLFLOW_AUTH_CONFIG_PATH"]], text=True)
print(json.dumps(dict(arguments=sys.argv[1:], environment=dict(os.environ), config=config)))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The script needs /proc")


@pytest.fixture
def start(tmp_path):
    (tmp_path / "mlflow").write_text(STAND_IN)
    (tmp_path / "mlflow").chmod(0o700)
    (tmp_path / "scratch").mkdir()
    base = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": str(tmp_path / "scratch")}
    return lambda variables: subprocess.run([START], env=base | variables, capture_output=True, text=True)


@pytest.mark.parametrize("name", REQUIRED)
def test_a_missing_setting_is_refused_by_name(start, name):
    result = start({key: value for key, value in REQUIRED.items() if key != name})
    assert (result.returncode, result.stdout, result.stderr) == (2, "", f"mlflow/start.sh: set {name}\n")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MLFLOW_BACKEND_STORE_URI", "sqlite:///mlflow.db"),
        ("MLFLOW_ARTIFACTS_DESTINATION", "./artifacts"),
        ("MLFLOW_AUTH_ADMIN_PASSWORD", "eleven-char"),
        ("MLFLOW_FLASK_SERVER_SECRET_KEY", "k" * 31),
    ],
)
def test_an_unsafe_setting_is_refused_without_being_shown(start, name, value):
    result = start(REQUIRED | {name: value})
    assert (result.returncode, result.stdout) == (2, "")
    assert name in result.stderr and value not in result.stderr


def test_the_server_is_private_and_quiet_by_default(start):
    server = json.loads(start(REQUIRED).stdout)
    assert server["arguments"] == ["server", "--app-name", "basic-auth", "--serve-artifacts"]
    assert server["environment"]["MLFLOW_HOST"] == "127.0.0.1"
    assert server["environment"]["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert server["environment"]["MLFLOW_MODEL_CATALOG_URI"] == ""


def test_users_go_to_the_same_database_and_its_password_stays_off_the_disk(start, tmp_path):
    config = configparser.ConfigParser()
    config.read_string(json.loads(start(REQUIRED).stdout)["config"])
    assert config["mlflow"]["database_uri"] == REQUIRED["MLFLOW_BACKEND_STORE_URI"]
    assert config["mlflow"]["default_permission"] == "NO_PERMISSIONS"
    assert not list((tmp_path / "scratch").iterdir())
