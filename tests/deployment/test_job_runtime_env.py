"""What `ray job submit --runtime-env cluster/runtime-env.yaml` sends to a cluster."""

import zipfile
from pathlib import Path

import pytest
import yaml
from ray._private.runtime_env.packaging import create_package
from ray.runtime_env import RuntimeEnv

ROOT = Path(__file__).parents[2]


@pytest.fixture
def runtime_env():
    return RuntimeEnv(**yaml.safe_load((ROOT / "cluster" / "runtime-env.yaml").read_text()))


def test_a_job_installs_nothing_and_turns_telemetry_off(runtime_env):
    assert set(runtime_env) == {"excludes", "env_vars"}
    variables = runtime_env.env_vars()
    assert variables["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert variables["MLFLOW_MODEL_CATALOG_URI"] == ""
    assert variables["RAY_USAGE_STATS_ENABLED"] == "0"


def test_the_upload_has_all_the_code_but_no_data_or_credentials(runtime_env, tmp_path):
    modules = [path for package in ("csan_dist", "data_loaders") for path in (ROOT / package).rglob("*.py")]
    wanted = {path.relative_to(ROOT).as_posix() for path in modules} | {"tune/campaign.yaml"}
    unwanted = {".env", ".git/config", ".venv/bin/python", "csan.env", "key.pem", "mlflow.db"}
    unwanted |= {"datasets/wiki/manifest.json", "mlflow/start.sh", "runs/first/spec.json"}
    for name in wanted | unwanted:
        file = tmp_path / "project" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()

    upload = tmp_path / "upload.zip"
    create_package(str(tmp_path / "project"), upload, include_gitignore=False, excludes=runtime_env["excludes"])
    with zipfile.ZipFile(upload) as archive:
        assert {name for name in archive.namelist() if not name.endswith("/")} == wanted
