"""The socket, and uvicorn on it."""

import socket

import uvicorn
from fastapi import FastAPI

from data_loaders.common.errors import UserError

_GRACE_SECONDS = 20  # For requests in flight at a stop. Kubernetes kills a pod after 30.
_KEEP_ALIVE_SECONDS = 75  # Above the 60 of common proxies, which would otherwise reuse a connection as it closes.


def listen(host: str, port: int) -> socket.socket:
    """Opens the service's socket. Port 0 takes any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host} at port {port}: {error.strerror}. See --host and --port.") from None
    # Connections inherit this. Without it, an answer's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def address_of(listener: socket.socket) -> str:
    """The address of the page."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: FastAPI) -> uvicorn.Server:
    """A server that logs only faults, since the addresses that are asked for hold users' queries."""
    config = uvicorn.Config(
        app,
        http="h11",  # It bounds the size of a request's address and headers, which httptools does not.
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    return uvicorn.Server(config)
