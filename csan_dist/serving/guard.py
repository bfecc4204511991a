"""Stands before every route, so that none can be added without the checks and the protective headers."""

from http import HTTPStatus

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from csan_dist.serving.access import Access
from csan_dist.serving.page_routes import SESSION_COOKIE, sign_in_page

# Probes have no token, and nor has a browser that is about to sign in.
_OPEN_TO_ALL = {("GET", "/health"), ("POST", "/"), ("GET", "/page/base.css"), ("GET", "/page/icon.svg")}
_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _CONTENT_POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    # A browser asks each time whether its copy is still good, since an update may change any answer.
    (b"cache-control", b"private, no-cache"),
]


class Guard:
    """ASGI middleware that checks the Host header, the site that a request comes from, and the token.

    Args:
        app: What it guards.
        access: The rules.
    """

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        headers, method = request.headers, request.scope["method"]
        route = ("GET" if method == "HEAD" else method, request.scope["path"])
        if not self._access.accepts_host(headers.get("host", "")):
            detail = "The Host header does not name this service. To use that name, start it with --allow-host NAME."
            return JSONResponse({"detail": detail}, HTTPStatus.BAD_REQUEST)
        # Browsers say where a request comes from. Other sites may link to the page, and do nothing else.
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and route != ("GET", "/"):
            return JSONResponse({"detail": "Pages of other sites may not use this service."}, HTTPStatus.FORBIDDEN)
        session = request.cookies.get(SESSION_COOKIE, "")
        if route in _OPEN_TO_ALL or self._access.admits(headers.get("authorization", ""), session):
            return None
        if route == ("GET", "/"):
            return sign_in_page()
        detail = "This service needs its token, in the header `Authorization: Bearer TOKEN`."
        return JSONResponse({"detail": detail}, HTTPStatus.UNAUTHORIZED, {"www-authenticate": "Bearer"})
