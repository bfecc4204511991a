"""Who may use the service: the rules for addresses, host names and the token."""

import hashlib
import hmac
import ipaddress
import re
import socket
import time
from collections.abc import Sequence

from data_loaders.common.errors import UserError

TOKEN_VARIABLE = "CSAN_SERVE_TOKEN"
MIN_TOKEN_CHARACTERS = 16  # Guesses are not slowed down, so the token itself must be beyond them.
SESSION_SECONDS = 7 * 24 * 3600

_NAME = r"[a-z0-9_.-]+"
_HOST_HEADER = re.compile(rf"(?:\[([0-9a-f:.]+)\]|({_NAME}))(?::\d+)?")
_HOW_TO_SET_A_TOKEN = f"Set one, as in `export {TOKEN_VARIABLE}=$(openssl rand -hex 32)`."


class Access:
    """Decides which requests are let in. It refuses settings that would open the service to anybody on a network.

    Args:
        host: The address or name that the service listens on.
        token: The secret that clients must give, if any.
        allowed_hosts: Further names under which clients reach the service, such as a proxy's.
    """

    def __init__(self, host: str, token: str | None, allowed_hosts: Sequence[str] = ()) -> None:
        names = {name.lower() for name in allowed_hosts}
        if odd := [name for name in names if not re.fullmatch(_NAME, name)]:
            raise UserError(f"--allow-host takes a name such as search.example.com, with no port, not {odd[0]!r}.")
        if token is None:
            if outside := sorted(name for name in {host, *names} if not _is_loopback(name)):
                raise UserError(
                    f"Serving on {outside[0]} reaches other machines, and needs a token. {_HOW_TO_SET_A_TOKEN}"
                )
        elif not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_CHARACTERS},}}", token := token.strip()):
            raise UserError(
                f"The token needs {MIN_TOKEN_CHARACTERS} or more ASCII characters, and no space. {_HOW_TO_SET_A_TOKEN}"
            )
        self._token = token and token.encode()
        self._names = {*names, host.lower(), socket.gethostname().lower()} if token else set()

    def accepts_host(self, header: str) -> bool:
        """Whether a Host header names this service.

        A web site can point a name of its own at this machine, and its scripts could then read our answers. It cannot
        do that with a bare IP address, so with a token, any of those is taken.
        """
        if not (match := _HOST_HEADER.fullmatch(header.lower())):
            return False
        name = match[1] or match[2]
        return _is_loopback(name) or name in self._names or bool(self._token and _ip_address(name))

    def admits(self, authorization: str, session: str) -> bool:
        """Whether a request may go on.

        Args:
            authorization: Its Authorization header, or nothing.
            session: Its cookie from `new_session`, or nothing.
        """
        scheme, _, token = authorization.partition(" ")
        return not self._token or (scheme.lower() == "bearer" and self.is_token(token)) or self._is_session(session)

    def is_token(self, given: str) -> bool:
        """Whether this is the token. The time that it takes tells nothing about how near a guess is."""
        return bool(self._token and hmac.compare_digest(given.strip().encode(), self._token))

    def new_session(self) -> str:
        """A cookie for a browser that gave the token. It does not reveal the token, and every replica accepts it."""
        return self._signed(str(int(time.time()) + SESSION_SECONDS))

    def _is_session(self, session: str) -> bool:
        end = session.partition(".")[0]
        return hmac.compare_digest(session.encode(), self._signed(end).encode()) and int(end) > time.time()

    def _signed(self, end: str) -> str:
        assert self._token
        return f"{end}.{hmac.new(self._token, end.encode(), hashlib.sha256).hexdigest()}"


def _ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return name.lower() == "localhost" or bool((address := _ip_address(name)) and address.is_loopback)
