"""Real PostgreSQL, S3 and MLflow servers, beside the two Ray nodes of cluster/two-nodes.sh."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests

from data_loaders.common.storage import Location
from tests.cluster.jobs import PROJECT
from tests.cluster.relay import Relay
from tests.support import wait_for

HOST = "10.77.0.1"
AS_NOBODY = ["unshare", "--map-user=65534", "--map-group=65534"]  # PostgreSQL refuses root.


@contextlib.contextmanager
def running(command, log, **options):
    with log.open("w") as out:
        process = subprocess.Popen(command, stdout=out, stderr=out, start_new_session=True, **options)
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def succeeds(action):
    with contextlib.suppress(OSError):
        action()
        return True


@pytest.fixture(scope="session")
def servers():
    assert "TWO_NODES_PID_2" in os.environ, "run these with `make test-cluster`"
    import boto3

    password, key = secrets.token_hex(12), secrets.token_hex(12)
    variables = {
        "AWS_ACCESS_KEY_ID": "csan",
        "AWS_SECRET_ACCESS_KEY": key,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{HOST}:9000",
        "MLFLOW_TRACKING_URI": f"http://admin:{password}@{HOST}:5001",
    }
    with contextlib.ExitStack() as stack:
        patch, folder = (
            stack.enter_context(pytest.MonkeyPatch.context()),
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
        )
        for name, value in variables.items():
            patch.setenv(name, value)
        # Clients reach both servers through relays, which the tests cut.
        s3, mlflow = Relay((HOST, 9000), (HOST, 8333)), Relay((HOST, 5001), (HOST, 5000))
        stack.callback(s3.close)
        stack.callback(mlflow.close)

        (folder / "s3").mkdir()
        weed = f"weed server -dir={folder}/s3 -ip={HOST} -ip.bind={HOST} -s3 -s3.port.iceberg=0 -master.telemetry=false"
        stack.enter_context(
            running([*weed.split(), "-master.volumeSizeLimitMB=64", "-volume.max=40"], folder / "s3.log")
        )
        subprocess.run(
            [*AS_NOBODY, "initdb", "-D", "sql", "-U", "mlflow", "-E", "UTF8", "--no-locale", "--no-sync"],
            cwd=folder,
            check=True,
        )
        stack.enter_context(
            running(
                [*AS_NOBODY, "postgres", "-D", "sql", "-h", "127.0.0.1", "-k", "", "-F"], folder / "sql.log", cwd=folder
            )
        )
        wait_for(lambda: subprocess.run(["pg_isready", "-qh", "127.0.0.1"]).returncode == 0)
        wait_for(lambda: succeeds(lambda: requests.get(f"http://{HOST}:8333")))
        boto3.client("s3").create_bucket(Bucket="csan")
        wait_for(lambda: succeeds(lambda: Location.of("s3://csan/ready").write(b"ready")))

        settings = {
            "MLFLOW_BACKEND_STORE_URI": "postgresql://mlflow@127.0.0.1/postgres",
            "MLFLOW_ARTIFACTS_DESTINATION": "s3://csan/mlflow",
            "MLFLOW_S3_ENDPOINT_URL": f"http://{HOST}:8333",
            "MLFLOW_AUTH_ADMIN_PASSWORD": password,
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(32),
            "MLFLOW_HOST": HOST,
            "MLFLOW_WORKERS": "1",
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        }
        server = stack.enter_context(
            running([PROJECT / "mlflow/start.sh"], folder / "mlflow.log", env=os.environ | settings, cwd=folder)
        )

        def is_up():
            assert server.poll() is None, (folder / "mlflow.log").read_text()
            return succeeds(lambda: requests.get(f"http://{HOST}:5000/health").raise_for_status())

        wait_for(is_up, seconds=300)
        yield SimpleNamespace(
            s3=s3, mlflow=mlflow, variables=variables, secrets=[password, key], mlflow_url=f"http://{HOST}:5000"
        )


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("passed", []):
        for name, value in report.user_properties:
            terminalreporter.write_line(f"measured: {name}: {value}")
