"""Serves a stored index over HTTP."""

import logging
import os
from collections.abc import Sequence

from csan_dist.api.arguments import checked
from csan_dist.runtime.devices import Device
from csan_dist.serving.access import TOKEN_VARIABLE, Access
from data_loaders.common.errors import needs_extra, whole_number
from data_loaders.common.storage import Address

logger = logging.getLogger(__name__)

_HIGHEST_PORT = 65535


@checked
def serve(
    index: Address,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allowed_hosts: Sequence[str] = (),
    device: Device = "auto",
) -> None:
    """Serves an index, with a search page and an HTTP API, until it is interrupted. It follows the index's updates.

    Args:
        index: The folder or URI that `build_index` wrote.
        host: The address to listen on. Any but a loopback address needs a token.
        port: The port to listen on. 0 takes any free one, and logs it.
        token: The secret that clients must give. By default `$CSAN_SERVE_TOKEN`, if that is set.
        allowed_hosts: Further names under which clients reach the service, such as a proxy's. They need a token too.
        device: Where queries are encoded: "auto", "cpu" or "gpu".
    """
    access = Access(host, os.environ.get(TOKEN_VARIABLE) if token is None else token, allowed_hosts)
    with needs_extra("serve"):
        from csan_dist.serving.app import create_app
        from csan_dist.serving.following import Follower
        from csan_dist.serving.limits import Limits
        from csan_dist.serving.served_index import ServedIndex
        from csan_dist.serving.server import address_of, listen, server_for

    # The socket comes first, so that a port in use is refused before the long wait for the encoders.
    with listen(host, whole_number("The port", port, 0, _HIGHEST_PORT)) as listener:
        logger.info("Loading the index and its model")
        follower = Follower(ServedIndex.open(index, Limits(), device))
        server = server_for(create_app(follower, access))
        logger.info("Serving %s items at %s", f"{follower.current.info.items:,}", address_of(listener))
        server.run([listener])
