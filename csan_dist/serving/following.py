"""Follows a stored index as it is updated."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from csan_dist.serving.served_index import ServedIndex
from data_loaders.common.errors import first_line

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0  # Each look is one small read: a few cents a day on S3.


class Follower:
    """Holds the latest version of an index that has been loaded whole.

    A request reads `current` once and keeps to it, so its answer comes from one version. An old version is freed when
    the last such request ends.

    Args:
        first: The version to start with.

    Attributes:
        current: The version to answer from.
        problem: Why the last look at the stored index failed, if it did.
    """

    def __init__(self, first: ServedIndex) -> None:
        self.current = first
        self.problem: str | None = None

    def refresh(self) -> None:
        """Looks at the stored index once, and moves on to it if it has changed and can be loaded."""
        try:
            latest = self.current.latest()
        except Exception as error:  # Whatever has happened to the store, the loaded version can still answer.
            if (problem := first_line(error)) != self.problem:
                logger.warning("Still serving version %d: %s", self.current.info.version, problem)
            self.problem = problem
            return
        if latest is not self.current:
            logger.info("Now serving version %d, with %s items", latest.info.version, f"{latest.info.items:,}")
        self.current, self.problem = latest, None

    @contextmanager
    def following(self) -> Iterator[None]:
        """Keeps refreshing in the background for the length of a block."""
        stop = threading.Event()

        def poll() -> None:
            while not stop.wait(POLL_SECONDS):
                self.refresh()

        # A daemon, and not waited for, since a read from a store that is down may take minutes to fail.
        threading.Thread(target=poll, name="follower", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
