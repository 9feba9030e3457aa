"""The review routes. Those that change state use POST, and exist only with a verdict sink."""

from typing import Annotated

from fastapi import APIRouter, Query

from coclick.events import limits
from coclick.tagging.explanation import TagEvidence
from coclick_workers.web.backend import Backend
from coclick_workers.web.query_service import QueryService
from coclick_workers.web.review.schemas import (
    ReviewFindings,
    SaveResult,
    SuggestionRequest,
    SuggestionResponse,
    VerdictChanges,
    VideoVerdicts,
)

Identifier = Annotated[str, Query(max_length=limits.MAX_ID_CHARS)]


def create_read_router(backend: Backend) -> APIRouter:
    router, service = APIRouter(prefix="/review"), backend.review_service

    @router.get("/findings", name="findings")
    def get_findings() -> ReviewFindings:
        """The number of current verdicts, and the precision measured by editors."""
        return backend.run_query(lambda _: service.get_findings(), backend.catalogue_loaded)

    @router.get("/video", name="video_verdicts")
    def get_video_verdicts(id: Identifier) -> VideoVerdicts:
        """A video's URL, and the verdicts on its tags."""
        return backend.run_query(lambda _: service.get_video_verdicts(id), backend.catalogue_loaded)

    @router.get("/evidence", name="evidence")
    def get_tag_evidence(id: Identifier, tag: Identifier) -> TagEvidence:
        """The evidence for a tag on a video, whether or not it passes the threshold."""
        return backend.run_query(
            lambda _: service.get_tag_evidence(id, tag), backend.catalogue_loaded
        )

    return router


def create_write_router(backend: Backend) -> APIRouter:
    router, service = APIRouter(prefix="/review"), backend.review_service

    @router.post("/suggestions", name="suggestions")
    def assign_suggestions(request: SuggestionRequest) -> SuggestionResponse:
        """The highest-priority suggestions, leased exclusively to this `seat` for 90 seconds."""
        backend.run_query(QueryService.require_tagger, backend.catalogue_loaded)
        return backend.run_query(
            lambda _: service.assign_suggestions(request), backend.review_queue_ready
        )

    @router.post("/verdicts", name="verdicts")
    def save_verdicts(changes: VerdictChanges) -> SaveResult:
        """Responds once the verdicts are saved. After a 503, send them again."""
        return backend.save_verdicts(changes)

    return router
