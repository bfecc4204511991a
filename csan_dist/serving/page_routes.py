"""The page's files, and signing in to it."""

from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qs

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from csan_dist.serving.access import SESSION_SECONDS, Access
from csan_dist.serving.bodies import read_body

SESSION_COOKIE = "csan_session"
_FILES = Path(__file__).parent / "page"
_MAX_FORM_BYTES = 4096  # The form holds only the token.
_FORM_SECONDS = 10


def sign_in_page(*, was_wrong: bool = False) -> Response:
    """What a browser gets in place of the page until it has given the token."""
    problem = "That is not the token. Try again." if was_wrong else ""
    page = (_FILES / "sign-in.html").read_text(encoding="utf-8").replace("<!-- problem -->", problem)
    return HTMLResponse(page, HTTPStatus.UNAUTHORIZED, {"www-authenticate": "Bearer"})


def add_page_routes(app: FastAPI, access: Access) -> None:
    """Adds the page at `/`, and its files under `/page/`."""
    app.mount("/page", StaticFiles(directory=_FILES))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_FILES / "index.html")

    @app.post("/", include_in_schema=False)
    async def sign_in(request: Request) -> Response:
        form = parse_qs((await read_body(request, _MAX_FORM_BYTES, _FORM_SECONDS)).decode(errors="replace"))
        if not access.is_token(form.get("token", [""])[0]):
            return sign_in_page(was_wrong=True)
        response = RedirectResponse(f"./?{request.url.query}".removesuffix("?"), HTTPStatus.SEE_OTHER)
        # Behind a proxy that ends TLS, only this header tells that the browser uses it.
        is_https = request.headers.get("x-forwarded-proto") == "https"
        session = access.new_session()
        response.set_cookie(SESSION_COOKIE, session, SESSION_SECONDS, secure=is_https, httponly=True, samesite="lax")
        return response
