"""Keeps a second live process off a run, on storage that has no locks.

Each claimant writes a file of its own and then looks for others, so of two claimants at least one sees the other.
A holder keeps rewriting its file. No clocks are compared: a claimant watches whether the file changes.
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
from pathlib import Path
from typing import Any

import psutil

from csan_dist.tracking.background import in_background
from data_loaders.common.errors import UserError
from data_loaders.common.storage import Location

logger = logging.getLogger(__name__)

LEASES = "lease"
EXPIRY_SECONDS = 45.0
_RENEWALS_PER_EXPIRY = 15


class InUse(UserError):
    """A live process holds the run."""


@contextmanager
def hold(run: Location, expiry: float = EXPIRY_SECONDS) -> Iterator[None]:
    mine = run / LEASES / f"{uuid.uuid4().hex}.json"
    mine.refuse_unwritable()
    holder = {"host": socket.gethostname(), "machine": _machine(), "pid": os.getpid(), "born": _born(os.getpid())}
    while True:
        for name in _claims(run):
            _outwait(run / LEASES / name, run, expiry)
        mine.write_json(holder)
        if _claims(run) == [mine.name]:
            break
        mine.delete()
        time.sleep(random.uniform(0.05, 0.5))

    def renew(released: threading.Event) -> None:
        while not released.wait(expiry / _RENEWALS_PER_EXPIRY):
            with suppress(OSError):  # Storage may be back before the lease expires.
                if not mine.is_file():
                    logger.error("Another process has taken over %s, so this one stops.", run)
                    # A program that a shell started in the background ignores Ctrl-C.
                    heeds_interrupts = callable(signal.getsignal(signal.SIGINT))
                    os.kill(os.getpid(), signal.SIGINT if heeds_interrupts else signal.SIGTERM)
                    return
                mine.write_json(holder | {"renewed": time.time()})

    try:
        with in_background(renew):
            yield
    finally:
        with suppress(OSError):
            mine.delete()


def _claims(run: Location) -> list[str]:
    return [name for name in (run / LEASES).names() if name.endswith(".json")]


def _outwait(claim: Location, run: Location, expiry: float) -> None:
    """Return once the claim is gone, removing it if its holder is dead. Refuse if the holder is alive."""
    try:
        holder: dict[str, Any] = claim.read_json()
        if holder["machine"] == _machine():
            is_alive = _born(holder["pid"]) == holder["born"]
        else:
            logger.info("Waiting up to %.0f s to see whether %s still holds this run", expiry, holder["host"])
            deadline = time.monotonic() + expiry
            while not (is_alive := claim.read_json() != holder) and time.monotonic() < deadline:
                time.sleep(expiry / _RENEWALS_PER_EXPIRY / 2)
    except FileNotFoundError:
        return
    if is_alive:
        raise InUse(f"{run} is in use by process {holder['pid']} on {holder['host']}.")
    claim.delete()


def _machine() -> str:
    """Equal for processes that can look each other up by id. Containers may share a host name and still not."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    return f"{boot.read_text().strip()} {namespace.readlink()}" if boot.exists() else socket.gethostname()


def _born(pid: int) -> int | None:
    """When a live process started, in seconds after boot: process ids are reused."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time())
    return None
