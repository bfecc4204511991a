"""Names the hidden `.partial` files and folders of writes in progress, and removes those of killed writers.

A partial's name says which process writes it. If that process ran on this machine, we can look up whether it is dead.
The writer is unknown if it ran on another machine, or was version 0.2.0, which put no process in the name. Such a
partial is removed only when it has long been idle, or when its write can no longer succeed.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from data_loaders.common.processes import machine_id, start_time

# A file is written in one go, so ten minutes only allow for clocks that differ between machines.
IDLE_FILE_SECONDS = 10 * 60
# A folder may wait for hours while its content is computed.
IDLE_FOLDER_SECONDS = 24 * 3600

_NAME = re.compile(
    r"\.(?P<target>.+)\.(?:(?P<machine>[0-9a-f]{10})-(?P<pid>\d{1,9})-(?P<started>\d+)-)?[0-9a-f]{8}\.partial"
)


@dataclass(frozen=True)
class Partial:
    """What the name of a partial says."""

    target: str
    """The name of the file or folder that it was to become."""
    machine: str | None
    """A hash of its writer's machine and user, or None if version 0.2.0 wrote it."""
    pid: int
    """Its writer's process id."""
    started: int
    """Its writer's start time."""

    @classmethod
    def named(cls, name: str) -> Partial | None:
        """Reads a name.

        Args:
            name: Any file's or folder's name.

        Returns:
            None unless it is the name of a partial.
        """
        if not (match := _NAME.fullmatch(name)):
            return None
        return cls(match["target"], match["machine"], int(match["pid"] or 0), int(match["started"] or 0))

    def writer_is_dead(self, *, if_unknown: bool) -> bool:
        """Whether the process that wrote it has ended.

        Args:
            if_unknown: The answer for a writer that cannot be looked up from here.
        """
        return start_time(self.pid) != self.started if self.machine == _machine_hash() else if_unknown


def partial_name(target: str) -> str:
    """A new name under which this process can write.

    Args:
        target: The name that the file or folder will have once it is complete.
    """
    pid = os.getpid()
    return f".{target}.{_machine_hash()}-{pid}-{start_time(pid)}-{uuid.uuid4().hex[:8]}.partial"


def remove_beside(target: Path) -> None:
    """Removes what killed writers left in a local folder.

    Args:
        target: A file or folder that is about to be written there, or just was.
    """
    names = []
    with suppress(PermissionError):  # A folder may allow writing but not listing.
        names = os.listdir(target.parent)  # noqa: PTH208, because plain names are far quicker in a large folder.
    for name in names:
        partial = Partial.named(name) if name.endswith(".partial") else None
        # Other programs use names like 0.2.0's, so only those of our own target are certainly ours.
        if partial is None or (partial.machine is None and partial.target != target.name):
            continue
        path = target.with_name(name)
        with suppress(OSError):  # It has just been renamed or removed, or belongs to another user.
            if partial.writer_is_dead(if_unknown=_is_hopeless(path, path.with_name(partial.target))):
                _remove(path)


def remove_within(folder: Path, *, except_in: str) -> None:
    """Removes what killed writers left anywhere under a local folder.

    Args:
        folder: A folder to which the caller knows that no other machine is writing.
        except_in: The name of the subfolders for which that does not hold, and which are left alone.
    """
    for path in list(folder.rglob(".*.partial")):
        partial = Partial.named(path.name)
        if partial and path.parent.name != except_in and partial.writer_is_dead(if_unknown=True):
            with suppress(OSError):  # It was inside another partial, or belongs to another user.
                _remove(path)


def _is_hopeless(path: Path, target: Path) -> bool:
    """Whether a partial will never be completed, whoever writes it."""
    if not path.is_dir():
        return time.time() - path.stat().st_mtime > IDLE_FILE_SECONDS
    if target.is_dir() and any(target.iterdir()):
        return True  # A folder cannot be renamed onto one that holds something.
    return time.time() - max(part.stat().st_mtime for part in [path, *path.rglob("*")]) > IDLE_FOLDER_SECONDS


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _machine_hash() -> str:
    """The user counts too, because a machine may hide other users' processes, which would then seem dead."""
    return hashlib.sha256(f"{machine_id()} {os.getuid()}".encode()).hexdigest()[:10]
