"""Keeps a second live process off a run, on storage that has no locks.

Each process writes a claim of its own and then looks for others, so of two that start together at least one sees the
other. The holder keeps rewriting a heartbeat file. A process on another machine watches that file, so no clocks are
compared, and deletes the claim if the file stops changing. A claim is written only once. However late a heartbeat
arrives, it cannot bring a deleted claim back, and a holder that finds its claim gone stops.
"""

import logging
import os
import random
import signal
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from csan_dist.tracking.background import in_background
from data_loaders.common.errors import UserError
from data_loaders.common.processes import machine_id, start_time
from data_loaders.common.storage import Location

logger = logging.getLogger(__name__)

LEASES = "lease"
EXPIRY_SECONDS = 45.0  # Longer than an ordinary hiccup of the storage, and short enough to wait for after a crash.
_HEARTBEATS_PER_EXPIRY = 15  # Many in a row must be missed before a holder counts as dead.
_RETRY_SECONDS = (0.05, 0.5)  # Two processes that saw each other wait a random time, so that one gets ahead.


class InUse(UserError):
    """A live process holds the run."""


@dataclass(frozen=True)
class Lease:
    """One process's hold on a run."""

    claim: Location
    """The file that names the process."""

    @property
    def heartbeat(self) -> Location:
        """The file that the process keeps rewriting."""
        return self.claim.parent / f"{self.claim.name}.heartbeat"

    def is_held(self) -> bool:
        """False once another process has taken the run over."""
        return self.claim.is_file()

    def remove(self) -> None:
        """Frees the run."""
        self.claim.delete()
        self.heartbeat.delete()


@contextmanager
def hold(run: Location, expiry: float = EXPIRY_SECONDS) -> Iterator[Lease]:
    """Holds a run for the length of a block. If another process takes it over, this one is interrupted.

    Args:
        run: The run's folder.
        expiry: The seconds without a heartbeat after which a holder on another machine counts as dead.

    Raises:
        InUse: A live process holds the run.
    """
    lease = _acquire(run, expiry)
    interval = expiry / _HEARTBEATS_PER_EXPIRY

    def send_heartbeats(released: threading.Event) -> None:
        while not released.wait(interval):
            with suppress(OSError):  # The storage may be back before the lease expires.
                lease.heartbeat.write_json(time.time())

    # In a thread of its own, so that a heartbeat that hangs does not hide the takeover that it causes.
    def stop_on_takeover(released: threading.Event) -> None:
        while not released.wait(interval):
            with suppress(OSError):
                if not lease.is_held():
                    logger.error("Another process has taken over %s, so this one stops.", run)
                    # A program that a shell started in the background ignores Ctrl-C.
                    heeds_interrupts = callable(signal.getsignal(signal.SIGINT))
                    os.kill(os.getpid(), signal.SIGINT if heeds_interrupts else signal.SIGTERM)
                    return

    try:
        with in_background(send_heartbeats), in_background(stop_on_takeover):
            yield lease
    finally:
        with suppress(OSError):
            lease.remove()


def _acquire(run: Location, expiry: float) -> Lease:
    lease = Lease(run / LEASES / f"{uuid.uuid4().hex}.json")
    lease.claim.refuse_unwritable()
    pid = os.getpid()
    holder = {"host": socket.gethostname(), "machine": machine_id(), "pid": pid, "born": start_time(pid)}
    while True:
        for other in _leases(run):
            _remove_if_dead(other, run, expiry)
        lease.claim.write_json(holder)
        if _leases(run) == [lease]:
            return lease
        lease.claim.delete()
        time.sleep(random.uniform(*_RETRY_SECONDS))


def _leases(run: Location) -> list[Lease]:
    return [Lease(run / LEASES / name) for name in (run / LEASES).names() if name.endswith(".json")]


def _remove_if_dead(lease: Lease, run: Location, expiry: float) -> None:
    """Returns once the lease is gone, and raises `InUse` if its holder is alive."""
    try:
        holder: dict[str, Any] = lease.claim.read_json()
        if holder["machine"] == machine_id():
            is_alive = start_time(holder["pid"]) == holder["born"]
        else:
            logger.info("Waiting up to %.0f s to see whether %s still holds this run", expiry, holder["host"])
            is_alive = _shows_life(lease, expiry)
    except FileNotFoundError:
        return
    if is_alive:
        raise InUse(f"{run} is in use by process {holder['pid']} on {holder['host']}.")
    lease.remove()


def _shows_life(lease: Lease, seconds: float) -> bool:
    def content() -> tuple[bytes, bytes | None]:
        # The claim counts too, because a holder of version 0.2.0 rewrites that and has no heartbeat file.
        return lease.claim.read(), lease.heartbeat.read() if lease.heartbeat.is_file() else None

    before, deadline = content(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(seconds / _HEARTBEATS_PER_EXPIRY / 2)
        if content() != before:
            return True
    return False
