"""Names a process so that another can later tell whether it is still alive."""

import socket
from contextlib import suppress
from pathlib import Path

import psutil


def machine_id() -> str:
    """A name that is equal for processes that can look each other up by process id.

    The host name is not enough on Linux, where containers may share it and still not see each other.
    """
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    return f"{boot.read_text().strip()} {namespace.readlink()}" if boot.exists() else socket.gethostname()


def start_time(pid: int) -> int | None:
    """When a process of this machine started. That tells it from a later one that was given the same id.

    Args:
        pid: The process id.

    Returns:
        The seconds from boot to its start, or None if it is not alive.
    """
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time())
    return None
