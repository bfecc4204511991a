"""Refusals that have an HTTP status of their own. Any other `UserError` is answered with 400."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from data_loaders.common.errors import UserError


class RefusalError(UserError):
    """A request that the service does not answer.

    Args:
        status: The HTTP status.
        message: The cause, in words for whoever asked.
    """

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Capacity:
    """Counts work in progress, and refuses more than there is room for. It is for the event loop's thread only.

    Args:
        room: The most that may be in progress.
        what: Its name in the plural, for the message.
    """

    def __init__(self, room: int, what: str) -> None:
        self._free, self._what = room, what

    @contextmanager
    def taken(self, count: int = 1) -> Iterator[None]:
        """Holds `count` places for the length of a block."""
        if count > self._free:
            message = f"The service is busy: too many {self._what} are waiting. Try again in a moment."
            raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, message)
        self._free -= count
        try:
            yield
        finally:
            self._free += count
