"""Joins an existing Ray cluster, or starts a private one that contacts no outside host and listens on loopback."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from csan_dist.runtime.start_up import collect_rarely
from data_loaders.common.errors import UserError, redact

logger = logging.getLogger(__name__)

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_PRIVATE_MARK = "CSAN_PRIVATE_RAY"
_PRIVATE_CLUSTER = {
    _PRIVATE_MARK: "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    # Without it Ray finds its address through a public DNS address and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    # Niced workers starve beside any other busy program.
    "RAY_worker_niceness": "0",
    # Workers that Ray starts in advance lack our runtime environment, so they would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Ray Train notices the end of a run only at its next health check, by default up to 2 s later.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # Nothing on a private cluster can be preempted, so it needs no process that watches for that.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
_CONNECT_SECONDS = 2
"""A live cluster on this machine accepts a connection at once."""


def inside_job() -> bool:
    """Whether this process was started by `ray job submit`."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def is_private() -> bool:
    """Whether the session's cluster is one that `ray_session` started on this machine."""
    return _PRIVATE_MARK in os.environ


@contextmanager
def ray_session(*, dashboard: bool = False) -> Iterator[None]:
    """Keeps Ray connected inside the block. A connection that the caller already had is used and left open.

    Args:
        dashboard: Whether a private cluster starts Ray's dashboard, which takes several seconds.
    """
    import ray

    if ray.is_initialized():
        yield
        return
    address = _existing_cluster()
    try:
        if address:
            try:
                ray.init(address, logging_level=logging.WARNING)
            except (ConnectionError, ValueError) as error:
                raise UserError(f"Cannot reach the Ray cluster at {address}: {error}") from None
            yield
        else:
            with _private_cluster(dashboard):
                yield
    finally:
        ray.shutdown()


def _existing_cluster() -> str | None:
    """The address of the cluster to join, or None if a private one is needed."""
    from csan_dist.runtime.internals import started_cluster_address

    if address := os.environ.get("RAY_ADDRESS"):
        if address.startswith("http"):
            raise UserError(
                f"RAY_ADDRESS is a dashboard, {redact(address)}, which only takes jobs.\n"
                "Send this command with `ray job submit`, or set RAY_ADDRESS=local to run it here."
            )
        return None if address == "local" else address
    # `ray start` leaves its address in a file, which outlives a cluster that was killed.
    if address := started_cluster_address():
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=_CONNECT_SECONDS).close()
        except OSError:
            return None
    return address


@contextmanager
def _private_cluster(dashboard: bool) -> Iterator[None]:
    import ray

    from csan_dist.runtime.internals import private_cluster_state

    logger.info("Starting a private Ray cluster on this machine")
    runtime_env = {"env_vars": {"HOME": str(Path.home())}, "worker_process_setup_hook": _set_up_worker}
    variables = _PRIVATE_CLUSTER | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    with private_cluster_state(), tempfile.TemporaryDirectory(prefix="csan-ray-") as home, environment(variables):
        # Ray probes cloud metadata addresses unless its HOME holds this file. Workers get the real HOME back.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        try:
            with environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}), _deferring_interrupts():
                ray.init("local", include_dashboard=dashboard, logging_level=logging.WARNING, runtime_env=runtime_env)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def _set_up_worker() -> None:
    import ray

    collect_rarely()
    # Ray Train's helpers look for their cluster by this variable, and give up if the machine runs several.
    os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address


@contextmanager
def _deferring_interrupts() -> Iterator[None]:
    """Holds Ctrl-C back until the block ends. Ray crashes or leaves processes behind if its start is interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived = []
    handler = signal.signal(signal.SIGINT, lambda *_: arrived.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if arrived:
        signal.raise_signal(signal.SIGINT)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for the length of the block.

    Args:
        values: The value of each variable.
    """
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
