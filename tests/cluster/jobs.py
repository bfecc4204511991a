"""Jobs sent with the real `ray job submit`, and the processes that they run as."""

import contextlib
import json
import os
import subprocess
import tempfile
import uuid
from pathlib import Path

import psutil
import yaml
from ray.job_submission import JobSubmissionClient

from tests.support import wait_for

PROJECT = Path(__file__).parents[2]


class Job:
    def __init__(self, servers, *arguments):
        self.id = uuid.uuid4().hex
        self._client = JobSubmissionClient(os.environ["RAY_API_SERVER_ADDRESS"])
        environment = yaml.safe_load((PROJECT / "cluster/runtime-env.yaml").read_text())
        environment["env_vars"] |= servers.variables | {"CSAN_CHECKPOINT_SECONDS": "0.5"}
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.safe_dump(environment, file)
            options = ["--no-wait", "--submission-id", self.id, "--runtime-env", file.name, "--working-dir", PROJECT]
            entry = ["python", "-m", "csan_dist", *map(str, arguments), "--json"]
            subprocess.run(["ray", "job", "submit", *options, "--", *entry], check=True, capture_output=True)

    @property
    def log(self):
        return self._client.get_job_logs(self.id)

    def has_ended(self):
        return self._client.get_job_status(self.id).is_terminal()

    def wait_until(self, condition):
        def holds():
            ended, result = self.has_ended(), condition()
            assert result or not ended, self.log
            return result

        return wait_for(holds, seconds=300, pause=0.25)

    def exit_status(self):
        wait_for(self.has_ended, seconds=380, pause=1)
        return self._client.get_job_info(self.id).driver_exit_code

    def result(self):
        assert self.exit_status() == 0, self.log
        return json.loads(next(line for line in self.log.splitlines() if line.startswith('{"name"')))

    def stop(self):
        self._client.stop_job(self.id)


def processes_on(node, *words):
    """The node's processes with one of these at the start of an argument."""
    found = []
    for process in psutil.Process(int(os.environ[f"TWO_NODES_PID_{node}"])).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if any(argument.startswith(words) for argument in process.cmdline()):
                found.append(process)
    return found


def workers_on(node):
    return processes_on(node, "ray::RayTrainWorker")
