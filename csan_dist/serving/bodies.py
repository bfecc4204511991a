"""Reads what clients upload, within the limits."""

import asyncio
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request

from csan_dist.serving.errors import RefusalError


async def read_body(request: Request, most_bytes: int, most_seconds: float) -> bytes:
    """Reads a request's body. One that says it is too large is refused unread, and any other once it proves to be.

    Args:
        request: The request.
        most_bytes: The limit on its size.
        most_seconds: The limit on the time that it takes to arrive.
    """
    too_large = f"The upload is over the limit of {most_bytes:,} bytes."
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(most_seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most_bytes:
                    raise RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, too_large)
    except (TimeoutError, ClientDisconnect):
        raise RefusalError(
            HTTPStatus.REQUEST_TIMEOUT, f"The upload did not arrive within {most_seconds:g} s."
        ) from None
    return bytes(body)
