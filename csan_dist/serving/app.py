"""The routes of the HTTP API."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from csan_dist.searching.index import Results
from csan_dist.serving import schemas
from csan_dist.serving.access import Access
from csan_dist.serving.bodies import read_body
from csan_dist.serving.errors import RefusalError
from csan_dist.serving.following import Follower
from csan_dist.serving.guard import Guard
from csan_dist.serving.page_routes import add_page_routes
from csan_dist.serving.served_index import ServedIndex
from csan_dist.serving.service import Service
from data_loaders.common.errors import UserError

VERSION_HEADER = "x-index-version"
THUMBNAIL_PIXELS = {"small": 480, "large": 1280}
"""The longer side, for a card on a sharp screen and for the details of one result."""

_FILE = {"schema": {"type": "string", "format": "binary"}}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Refusal, "description": "The request is mistaken, past a limit, or not allowed."},
    503: {"model": schemas.Refusal, "description": "Too many requests are waiting. Try again in a moment."},
}


def create_app(follower: Follower, access: Access) -> FastAPI:
    """Makes the ASGI application. While it runs, it follows the stored index.

    Args:
        follower: Holds the index.
        access: Who is let in.
    """
    service = Service(follower.current.info.limits)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with follower.following():
            yield
        service.close()

    app = FastAPI(
        title="csan serve",
        summary="Search an index by text, by image or by example.",
        description="If the service has a token, all but `/health` need the header `Authorization: Bearer TOKEN`.",
        version="1",
        responses=_REFUSALS,
        lifespan=lifespan,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's own pages load scripts from other hosts, and its telemetry would hold users' queries.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Guard, access=access)
    _add_search_routes(app, follower, service)
    _add_item_routes(app, follower, service)
    _add_error_handlers(app, follower)
    add_page_routes(app, access)
    app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    app.openapi()["security"] = [{"token": []}, {}]
    return app


def _add_search_routes(app: FastAPI, follower: Follower, service: Service) -> None:
    @app.get("/search", response_model=Results)
    async def search(asked: Annotated[schemas.SearchParameters, Query()]) -> Response:
        """Finds the best items for texts or ids. It gives what `csan search --json` gives, without server paths."""
        served = follower.current
        return _answer(await service.search(served, asked), served)

    image_body = {"required": True, "description": "The image file itself.", "content": {"image/*": _FILE}}

    @app.post("/search", response_model=Results, openapi_extra={"requestBody": image_body})
    async def search_by_image(asked: Annotated[schemas.RankingParameters, Query()], request: Request) -> Response:
        """Finds the best items for an uploaded image, which is not stored."""
        follower.current.require_encoder("image")
        service.check(asked)
        if request.headers.get("content-type", "").startswith("multipart/"):
            message = "Send the image itself as the body, and not a form, as in `curl --data-binary @photo.jpg`."
            raise RefusalError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        limits = follower.current.info.limits
        with service.uploads.taken():
            image = await read_body(request, limits.upload_bytes, limits.upload_seconds)
            served = follower.current
            return _answer(await service.search_by_image(served, image, asked), served)


def _add_item_routes(app: FastAPI, follower: Follower, service: Service) -> None:
    @app.get("/health")
    async def health() -> schemas.Health:
        """Says that the service answers. It starts to do so once the index is loaded."""
        return schemas.Health(
            status="ok" if follower.problem is None else "stale", version=follower.current.info.version
        )

    @app.get("/info")
    async def info() -> schemas.Info:
        """Describes the index, its filters and the limits on requests."""
        return follower.current.info

    @app.get("/item")
    async def item(id: str) -> schemas.Item:
        """Gives one item."""
        return follower.current.item(id)

    @app.get("/sample")
    async def sample(asked: Annotated[schemas.SampleParameters, Query()]) -> schemas.Sample:
        """Gives some of the items that pass the filters, for browsing with no query."""
        service.check(asked)
        return await service.look_up(lambda: follower.current.sample(asked.where, asked.k))

    @app.get("/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": _FILE}}})
    async def thumbnail(request: Request, id: str, size: Literal["small", "large"] = "small") -> Response:
        """Gives a scaled copy of an indexed item's image, without the original's metadata."""
        content = await service.look_up(lambda: follower.current.thumbnail(id, THUMBNAIL_PIXELS[size]))
        headers = {"etag": f'"{hashlib.sha256(content).hexdigest()}"'}
        if request.headers.get("if-none-match") == headers["etag"]:
            return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
        return Response(content, headers=headers, media_type="image/jpeg")


def _add_error_handlers(app: FastAPI, follower: Follower) -> None:
    """Any other exception is logged, and the client learns only that there was one."""

    @app.exception_handler(UserError)
    async def refuse(request: Request, error: UserError) -> Response:
        status = error.status if isinstance(error, RefusalError) else HTTPStatus.BAD_REQUEST
        headers = {"retry-after": "1"} if status == HTTPStatus.SERVICE_UNAVAILABLE else None
        return JSONResponse({"detail": follower.current.public_message(error)}, status, headers)

    @app.exception_handler(RequestValidationError)
    async def refuse_parameter(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        cause = "This route has no such parameter" if problem["type"] == "extra_forbidden" else problem["msg"]
        return JSONResponse({"detail": f"`{problem['loc'][1]}`: {cause}."}, HTTPStatus.BAD_REQUEST)


def _answer(results: Results, served: ServedIndex) -> Response:
    headers = {VERSION_HEADER: str(served.info.version)}
    return Response(results.model_dump_json(), headers=headers, media_type="application/json")
