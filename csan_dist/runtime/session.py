"""Joins the Ray cluster at hand, or starts a private one that contacts no outside host and listens on loopback."""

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
    "RAY_enable_worker_prestart": "0",  # Workers started ahead lack our runtime environment, and are never used.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # Also how late Ray Train sees that a run has ended.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # One process less to start, and nothing here can be preempted.
}


def inside_job() -> bool:
    """Whether this process was started by `ray job submit`."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def is_private() -> bool:
    """Whether the session's cluster is one that `ray_session` started on this machine."""
    return _PRIVATE_MARK in os.environ


@contextmanager
def ray_session(*, dashboard: bool = False) -> Iterator[None]:
    """Ray is connected inside the block. A connection that the caller already had is used and left open."""
    import ray

    if ray.is_initialized():
        yield
        return
    address = _cluster_at_hand()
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


def _cluster_at_hand() -> str | None:
    from ray._private.utils import read_ray_address

    if address := os.environ.get("RAY_ADDRESS"):
        if address.startswith("http"):
            raise UserError(
                f"RAY_ADDRESS is a dashboard, {redact(address)}, which only takes jobs.\n"
                "Send this command with `ray job submit`, or set RAY_ADDRESS=local to run it here."
            )
        return None if address == "local" else address
    # `ray start` leaves its address in a file, which outlives a cluster that was killed.
    if address := read_ray_address():
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
        except OSError:
            return None
    return address


@contextmanager
def _private_cluster(dashboard: bool) -> Iterator[None]:
    import ray
    from ray._private import ray_constants

    logger.info("Starting a private Ray cluster on this machine")
    home = Path.home()
    # Ray reads these on import. Under `uv run` it would copy the working folder, data and all, for its workers.
    switches = {name: getattr(ray_constants, name) for name in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")}
    vars(ray_constants).update(dict.fromkeys(switches, False))
    variables = _PRIVATE_CLUSTER | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    tokens = ray._raylet.AuthenticationTokenLoader.instance()
    tokens.reset_cache()
    try:
        with tempfile.TemporaryDirectory(prefix="csan-ray-") as daemon_home, environment(variables):
            # Ray probes cloud metadata addresses unless its HOME holds this file. Workers get the real HOME back.
            Path(daemon_home, "ray_bootstrap_config.yaml").write_text("{}")
            try:
                with environment({"HOME": daemon_home, "PYTHONUSERBASE": site.getuserbase()}), _interrupt_put_off():
                    ray.init(
                        "local",
                        include_dashboard=dashboard,
                        logging_level=logging.WARNING,
                        runtime_env={"env_vars": {"HOME": str(home)}, "worker_process_setup_hook": collect_rarely},
                    )
                yield
            finally:
                ray.shutdown(wait_for_processes=True)
    finally:
        vars(ray_constants).update(switches)
        tokens.reset_cache()


@contextmanager
def _interrupt_put_off() -> Iterator[None]:
    """Stopped half-way through its start, Ray crashes or leaves processes behind."""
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
    """Sets environment variables for the length of the block."""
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
