"""The FastAPI application and its main routes.

Ids and tags are query parameters, since they may contain slashes and dots. A route's `name` is its
public OpenAPI operation id.
"""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles

from coclick.errors import CoclickError
from coclick.events import limits
from coclick.tagging.explanation import Explanation, Neighbour
from coclick_workers.web import access
from coclick_workers.web.backend import Backend
from coclick_workers.web.query_service import BadRequestError, NotFoundError, QueryService
from coclick_workers.web.responses import (
    ListedVideo,
    PipelineStatus,
    Problem,
    RelatedQuery,
    RelatedVideo,
    TagList,
    TagVideos,
)
from coclick_workers.web.review.routes import create_read_router, create_write_router
from coclick_workers.web.signal_labels import build_javascript_module

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_NOT_FOUND_RESPONSES: dict[int | str, dict[str, Any]] = {404: {"model": Problem}}
_UNAVAILABLE_RESPONSES: dict[int | str, dict[str, Any]] = {
    503: {"model": Problem, "description": "Loading, or an outage"}
}

VideoId = Annotated[str, Query(max_length=limits.MAX_ID_CHARS, description="The video's id.")]
Text = Annotated[str, Query(max_length=limits.MAX_ID_CHARS)]
Limit = Annotated[int, Query(ge=1, le=100)]
Offset = Annotated[int, Query(ge=0, le=2**31)]


def create_app(backend: Backend, token: str | None, review_token: str | None) -> FastAPI:
    # `openapi_url=None` disables FastAPI's documentation pages, which load third-party scripts.
    app = FastAPI(
        title="coclick",
        summary="A catalogue's tags, and the evidence for them.",
        version=version("coclick"),
        openapi_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    read_dependencies = (
        [Depends(_create_token_check("token", token, review_token))] if token else []
    )
    write_dependencies = (
        [Depends(_create_token_check("review token", review_token))] if review_token else []
    )
    routers = [
        (_create_query_router(backend), read_dependencies),
        (create_read_router(backend), read_dependencies),
    ]
    if backend.verdict_sink:
        routers.append((create_write_router(backend), write_dependencies))
    for router, dependencies in routers:
        app.include_router(
            router, prefix="/api", dependencies=dependencies, responses=_UNAVAILABLE_RESPONSES
        )
    app.add_exception_handler(BadRequestError, _create_error_handler(422))
    app.add_exception_handler(NotFoundError, _create_error_handler(404))
    app.add_exception_handler(CoclickError, _create_error_handler(503))

    @app.middleware("http")
    async def apply_security_policy(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if rejection := _validate_request(request, bool(token), bool(backend.verdict_sink)):
            status_code, detail = rejection
            response: Response = JSONResponse({"detail": detail}, status_code)
        else:
            response = await call_next(request)
        response.headers.update(_SECURITY_HEADERS)
        return response

    @app.get("/healthz", include_in_schema=False)
    async def get_health() -> Response:
        return (
            PlainTextResponse("ok\n") if backend.is_alive else PlainTextResponse("failing\n", 503)
        )

    @app.get("/signal-labels.js", include_in_schema=False)
    async def get_signal_labels() -> Response:
        return Response(build_javascript_module(), media_type="text/javascript")

    app.get("/openapi.json", include_in_schema=False)(lambda: app.openapi())
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


def _validate_request(
    request: Request, has_token: bool, accepts_verdicts: bool
) -> tuple[int, str] | None:
    """Return `(status_code, detail)` if the request must be rejected before its body is read."""
    headers = request.headers
    if not (has_token or access.is_loopback_host(headers.get("host", ""))):
        return 403, "without COCLICK_TOKEN, this server answers only to localhost"
    if request.method != "POST":
        return None
    if not accepts_verdicts:
        return 405, "this server is read-only: start it with --review"
    if access.is_cross_site_request(headers):
        return 403, "cross-site requests are not allowed"
    # CSRF protection: forms cannot send JSON, and cross-site scripts need a CORS preflight to.
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return 415, "send JSON, with Content-Type: application/json"
    if (
        "transfer-encoding" in headers
        or int(headers.get("content-length", 0)) > limits.MAX_RECORD_BYTES
    ):
        return 413, "send at most 4 MiB, with a Content-Length"
    return None


def _create_query_router(backend: Backend) -> APIRouter:
    router = APIRouter()

    @router.get("/video", name="video", responses=_NOT_FOUND_RESPONSES)
    def explain_video(id: VideoId) -> Explanation:
        """A video's tags as the tagger gives them now, each with its evidence."""
        return backend.run_query(
            lambda service: service.explain_video(id), backend.catalogue_loaded
        )

    @router.get("/similar", name="similar", responses=_NOT_FOUND_RESPONSES)
    def get_similar_videos(id: VideoId, limit: Limit = 20) -> list[Neighbour]:
        """Videos clicked for the same queries or in the same sessions, the most similar first."""
        return backend.run_query(
            lambda service: service.get_click_neighbours(id, limit), backend.catalogue_loaded
        )

    @router.get("/related/videos", name="related_videos", responses=_NOT_FOUND_RESPONSES)
    def get_related_videos(id: VideoId, limit: Limit = 20) -> list[RelatedVideo]:
        """Videos that are similar in clicks, text and tags, best first."""
        return backend.run_query(
            lambda service: service.get_related_videos(id, limit), backend.catalogue_loaded
        )

    @router.get("/related/queries", name="related_queries")
    def get_related_queries(q: Text, limit: Limit = 20) -> list[RelatedQuery]:
        """Queries that lead to the same videos. Empty if too few users typed `q`."""
        return backend.run_query(
            lambda service: service.get_related_queries(q, limit), backend.catalogue_loaded
        )

    @router.get("/search", name="search")
    def search_videos(q: Text = "", limit: Limit = 20) -> list[ListedVideo]:
        """Videos by id, then by title, then by tag. Without `q`, those published last."""
        return backend.run_query(
            lambda service: service.search_videos(q, limit), backend.results_indexed
        )

    @router.get("/tag", name="tag", responses=_NOT_FOUND_RESPONSES)
    def get_tag_videos(
        name: Text, given: bool = False, limit: Limit = 20, offset: Offset = 0
    ) -> TagVideos:
        """The videos that a tag was added to, or with `given` those that came with it."""
        return backend.run_query(
            lambda service: service.get_tag_videos(name, given, limit, offset),
            backend.results_indexed,
        )

    @router.get("/tags", name="tags")
    def list_tags(
        q: Text = "",
        order: Literal["best", "worst"] = "best",
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> TagList:
        """Tags that contain `q`, by reliability: highest `low` first, or lowest `high` first."""
        backend.run_query(QueryService.require_tagger, backend.results_indexed)
        worst_first = order == "worst"
        return backend.run_query(
            lambda service: service.list_tags(q, worst_first, limit, offset),
            backend.reliability_measured,
        )

    @router.get("/status", name="status")
    async def get_status() -> PipelineStatus:
        """Counts, lag and the model, about a second old. Also available during an outage."""
        return backend.get_pipeline_status()

    return router


def _create_token_check(name: str, *tokens: str | None) -> Callable[..., Awaitable[None]]:
    """Return a dependency that raises HTTP 401 unless the request has one of `tokens`."""
    bearer = HTTPBearer(auto_error=False)

    async def check_token(
        authorization: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)],
    ) -> None:
        if not (
            authorization
            and any(
                access.is_matching_token(authorization.credentials, token)
                for token in tokens
                if token
            )
        ):
            detail = f"send the server's {name} as Authorization: Bearer TOKEN"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    return check_token


def _create_error_handler(status_code: int) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def handle_error(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, status_code)

    return handle_error
