"""Leases each suggestion to one editor at a time, and validates editors' verdicts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from coclick.events.records import InvalidEventError, Verdict
from coclick.formats.parsing.parser import Parser
from coclick.review.precision import compute_editor_precision
from coclick.review.queue import ReviewQueue, Suggestion
from coclick.store.primitives import Store
from coclick.store.tables.videos import read_entries
from coclick.tagging.explanation import TagEvidence, explain_tag
from coclick_workers.web.query_service import BadRequestError, NotFoundError, QueryService
from coclick_workers.web.review.current_verdicts import CurrentVerdicts
from coclick_workers.web.review.schemas import (
    EffectiveDecision,
    ReviewFindings,
    SuggestionItem,
    SuggestionRequest,
    SuggestionResponse,
    TagVerdict,
    VerdictChange,
    VerdictChanges,
    VideoVerdicts,
)

# Much longer than the page's renewal interval.
_LEASE_SECONDS = 90
# The queue stops being refreshed when no suggestions have been requested for this duration.
_IDLE_TIMEOUT_SECONDS = 600
_MAX_DESCRIPTION_CHARS = 400
_MAX_DISPLAYED_TAGS = 12
_MAX_PUBLISHED_CANDIDATES = 500

# (video id, tag)
type _Pair = tuple[str, str]


class _Lease(NamedTuple):
    pairs: set[_Pair]
    expires_at: float


@dataclass
class _PredicateContainer:
    """Contains the pairs for which `predicate` is true."""

    predicate: Callable[[_Pair], bool]

    def __contains__(self, pair: object) -> bool:
        return self.predicate(cast(_Pair, pair))


class ReviewService:
    """Not thread-safe: call it on the thread that runs `query_service`."""

    def __init__(
        self, query_service: QueryService, store: Store, clock: Callable[[], float]
    ) -> None:
        self._query_service, self._store, self._clock = query_service, store, clock
        self._catalogue = query_service.catalogue
        self.current_verdicts = CurrentVerdicts(self._catalogue, clock)
        self._queue, self._parser = ReviewQueue(), Parser("verdicts")
        self._refresh_steps: Iterator[None] | None = None
        self._last_request_time = 0.0
        self._leases: dict[str, _Lease] = {}

    @property
    def has_queue(self) -> bool:
        return self._queue.is_ready

    def step_queue_refresh(self) -> bool:
        """Run one step of the queue's refresh, starting one if due. Return True if steps remain."""
        self.current_verdicts.prune_pending()
        idle_seconds = self._clock() - self._last_request_time
        is_needed = not self.has_queue or idle_seconds < _IDLE_TIMEOUT_SECONDS
        if is_needed and self._query_service.has_tagger and not self._refresh_steps:
            tagger = self._query_service.require_tagger()
            if self._queue.is_stale(tagger):
                self._refresh_steps = self._queue.refresh_pool(tagger)
        # If the step raises, the refresh is discarded and the next call starts a new one.
        steps, self._refresh_steps = self._refresh_steps, None
        if steps and any(True for _ in steps):
            self._refresh_steps = steps
        return bool(self._refresh_steps)

    def get_findings(self) -> ReviewFindings:
        verdict_count = sum(map(len, self._catalogue.reviews.verdicts.values()))
        return ReviewFindings(verdict_count, *compute_editor_precision(self._catalogue))

    def get_video_verdicts(self, video: str) -> VideoVerdicts:
        """Return the video's URL and current verdicts, omitting acceptances of blocked tags."""
        slot = self._query_service.require_slot(video)
        [(url, _)] = self._read_video_details([slot])
        verdicts = [
            _to_tag_verdict(replace(verdict, tag=self._get_display_spelling(slot, verdict.tag)))
            for verdict in self.current_verdicts.get_video_verdicts(slot).values()
            if verdict.verdict == "reject" or not self._query_service.is_blocked(verdict.tag)
        ]
        return VideoVerdicts(url, verdicts)

    def _get_display_spelling(self, slot: int, spelling: str) -> str:
        """Map `spelling`, which may be a variant, to the one used in the video's results."""
        catalogue, tag = self._catalogue, self._catalogue.vocabulary.find(spelling)
        if tag is None:
            return spelling
        given = dict(zip(catalogue.given[slot], catalogue.given_spellings[slot], strict=True))
        return given.get(tag) or catalogue.vocabulary.get_display_spelling(tag)

    def get_tag_evidence(self, video: str, tag: str) -> TagEvidence:
        slot = self._query_service.require_slot(video)
        if self._catalogue.vocabulary.find(tag) is None or self._query_service.is_blocked(tag):
            raise NotFoundError("there is no such tag")
        return explain_tag(self._query_service.require_tagger(), slot, tag)

    def assign_suggestions(self, request: SuggestionRequest) -> SuggestionResponse:
        """Renew the client's lease, and add up to `request.limit` unleased suggestions to it."""
        self._last_request_time = now = self._clock()
        self._leases = {
            client_id: lease
            for client_id, lease in self._leases.items()
            if lease.expires_at > now and client_id != request.client_id
        }
        reserved_pairs = {pair for lease in self._leases.values() for pair in lease.pairs}
        unavailable_pairs = _PredicateContainer(
            lambda pair: pair in reserved_pairs or not self._needs_verdict(pair)
        )
        expired_pairs = [pair for pair in request.leased_pairs if pair in unavailable_pairs]
        reserved_pairs.update(request.leased_pairs, request.skipped_pairs)
        suggestions = self._select_suggestions(request, unavailable_pairs) if request.limit else []
        details = self._read_video_details([suggestion.slot for suggestion in suggestions])
        items = list(map(self._build_suggestion_item, suggestions, details))
        leased_pairs = set(request.leased_pairs).difference(expired_pairs)
        leased_pairs.update((item.video, item.tag) for item in items)
        self._leases[request.client_id] = _Lease(leased_pairs, now + _LEASE_SECONDS)
        return SuggestionResponse(items, expired_pairs)

    def _needs_verdict(self, pair: _Pair) -> bool:
        video, tag = pair
        slot = self._query_service.find_slot(video)
        if slot < 0 or not self._catalogue.visible[slot] or self._query_service.is_blocked(tag):
            return False
        return not self.current_verdicts.get_verdict(slot, tag)

    def _select_suggestions(
        self, request: SuggestionRequest, excluded_pairs: _PredicateContainer
    ) -> list[Suggestion]:
        tagger = self._query_service.require_tagger()
        if request.tag is None:
            return self._queue.select_suggestions(tagger, request.limit, excluded_pairs)
        tag, ids = self._query_service.require_tag(request.tag), self._catalogue.ids
        spelling = self._catalogue.vocabulary.get_display_spelling(tag)
        # Videos on which the tag was accepted sort first, so the limit must allow for them.
        row_limit = int(self._catalogue.vocabulary.video_counts[tag]) + _MAX_PUBLISHED_CANDIDATES
        rows = self._query_service.result_index.find_by_tag(tag, given=False, limit=row_limit)
        slots = [row.slot for row in rows if (ids[row.slot], spelling) not in excluded_pairs]
        return self._queue.select_tag_suggestions(
            tagger, tag, request.limit, excluded_pairs, np.array(slots, np.int32)
        )

    def _read_video_details(self, slots: list[int]) -> list[tuple[str, str]]:
        """Read `(url, description)` for each slot from the store. The catalogue has neither."""
        keys = self._catalogue.keys[slots].tolist()
        videos_by_key = {entry.key: entry.video for entry in read_entries(self._store, keys)}
        details = []
        for slot, video in zip(slots, map(videos_by_key.get, keys), strict=True):
            candidates = (video.url if video else "", self._catalogue.ids[slot])
            url = next((url for url in candidates if url.startswith(("https://", "http://"))), "")
            details.append((url, video.description if video else ""))
        return details

    def _build_suggestion_item(
        self, suggestion: Suggestion, details: tuple[str, str]
    ) -> SuggestionItem:
        catalogue, (url, description) = self._catalogue, details
        tags = catalogue.trusted[suggestion.slot][:_MAX_DISPLAYED_TAGS]
        if len(description) > _MAX_DESCRIPTION_CHARS:
            description = description[:_MAX_DESCRIPTION_CHARS].rstrip() + "…"
        return SuggestionItem(
            video=suggestion.video,
            title=catalogue.titles[suggestion.slot],
            description=description,
            url=url,
            tags=list(map(catalogue.vocabulary.get_display_spelling, tags)),
            tag=suggestion.tag,
            score=suggestion.score,
            confidence=suggestion.confidence,
            published=suggestion.published,
            sampled=suggestion.sampled,
        )

    def validate_changes(
        self, changes: VerdictChanges
    ) -> tuple[list[tuple[int, Verdict]], list[TagVerdict]]:
        """Return the `(slot, verdict)` pairs to save, and the current verdicts that conflict.

        A change conflicts if the current verdict is neither its `replaces` nor its `verdict`.
        """
        valid_verdicts, conflicts = [], []
        for change in changes.verdicts:
            slot = self._query_service.require_slot(change.video)
            verdict = self._parse_verdict(change, changes.editor)
            current = self.current_verdicts.get_verdict(slot, verdict.tag)
            if current and current.verdict not in (change.replaces, change.verdict):
                conflicts.append(_to_tag_verdict(current))
                continue
            # Replacing a verdict must not remove the pair from the random sample.
            if current and current.sampled:
                verdict = replace(verdict, sampled=True, confidence=current.confidence)
            valid_verdicts.append((slot, verdict))
        return valid_verdicts, conflicts

    def _parse_verdict(self, change: VerdictChange, editor: str) -> Verdict:
        """Validate `change` with ingest's parser, so that ingest cannot reject a saved verdict."""
        row = {name: value for name, value in vars(change).items() if name != "replaces"}
        [verdict] = self._parser.parse(row | {"editor": editor})
        if not isinstance(verdict, Verdict):
            raise BadRequestError(
                verdict.detail if isinstance(verdict, InvalidEventError) else "the tag is not valid"
            )
        if verdict.verdict == "accept" and self._query_service.is_blocked(verdict.tag):
            raise BadRequestError(
                "that tag is blocked: an operator can remove the block with coclick unblock"
            )
        return verdict


def _to_tag_verdict(verdict: Verdict) -> TagVerdict:
    decision = cast(EffectiveDecision, verdict.verdict)
    return TagVerdict(verdict.video, verdict.tag, decision, verdict.editor)
