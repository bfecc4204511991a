"""Starts a service and asks it things. The client is the standard library's, so that it takes little of the cores."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode


@dataclass(frozen=True)
class Running:
    """A service's process, and its port on loopback."""

    pid: int
    port: int

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=120)


@contextmanager
def started(*arguments: object) -> Iterator[Running]:
    """Runs `python -m` with these arguments. The service must print its address to standard error."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stderr=log) as process,
    ):
        try:
            while not (address := re.search(r"http://127\.0\.0\.1:(\d+)", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.1)
            yield Running(process.pid, int(address[1]))
        finally:
            process.terminate()


def get(connection: HTTPConnection, route: str, **parameters: object) -> Any:
    """The answer's JSON. Any status but 200 raises."""
    connection.request("GET", f"{route}?{urlencode(parameters, doseq=True)}")
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise RuntimeError(f"Status {response.status}: {body.decode()}")
    return json.loads(body)
