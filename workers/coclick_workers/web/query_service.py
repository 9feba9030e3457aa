"""Serves the API's read queries from a live tagger and an index of the published results."""

import time
from collections.abc import Generator, Mapping
from functools import lru_cache

import numpy as np

from coclick.errors import UnavailableError
from coclick.evaluation import reliability
from coclick.evaluation.reliability import ReliabilityReport
from coclick.events.identity import hash_video_id
from coclick.events.text import normalize_text
from coclick.store.primitives import Store
from coclick.store.tables.progress import ShardOffsets
from coclick.tagging import explanation
from coclick.tagging.explanation import Explanation, Neighbour
from coclick.tagging.related_queries import find_related_queries
from coclick.tagging.tagger import Tagger
from coclick_workers.config.settings import Settings
from coclick_workers.files.outputs.related import iter_video_pairs
from coclick_workers.runtime.state.live_tagger import LiveTagger
from coclick_workers.web.name_index import NameIndex
from coclick_workers.web.responses import (
    ListedTag,
    ListedVideo,
    RelatedQuery,
    RelatedVideo,
    TaggedVideo,
    TagList,
    TagSummary,
    TagVideos,
)
from coclick_workers.web.result_index import IndexedRecord, ResultIndex
from coclick_workers.web.search_forms import get_search_forms

_MAX_TAGS_PER_VIDEO = 5
_CATCH_UP_TIMEOUT_SECONDS = 0.2
# The cooldown after a reliability measurement, as a multiple of its duration.
_MEASUREMENT_COOLDOWN_FACTOR = 10
_get_cached_search_forms = lru_cache(2**16)(get_search_forms)


class NotFoundError(Exception):
    """Reported as HTTP 404."""


class BadRequestError(Exception):
    """Reported as HTTP 422."""


class QueryService:
    """Not thread-safe. Requests share one thread, so every method does little work per call."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._store = store
        self._live_tagger = LiveTagger(settings, store)
        self.catalogue = self._live_tagger.catalogue
        self._vocabulary = self.catalogue.vocabulary
        self._changed_slots = self.catalogue.subscribe()
        self._name_index = NameIndex(self.catalogue)
        self.result_index = ResultIndex(self.catalogue)
        self.reliability_report: ReliabilityReport | None = None
        # True if the catalogue, model or results changed since the last measurement started.
        self._is_report_stale = True
        self._measurement: Generator[None, None, ReliabilityReport] | None = None
        self._measurement_seconds = self._cooldown_deadline = 0.0

    def sync_from_store(self) -> bool:
        """Apply the store's changes for about `_CATCH_UP_TIMEOUT_SECONDS`.

        Returns True if none remain and the first model, if there is one, has loaded.
        """
        live_tagger = self._live_tagger
        live_tagger.refresh_rules(ShardOffsets(self._store))
        try:
            is_caught_up = live_tagger.replica.catch_up(_CATCH_UP_TIMEOUT_SECONDS)
        finally:
            changed_slots = self._changed_slots.drain().tolist()
            self._name_index.update(changed_slots)
            self.result_index.update_visibility(changed_slots)
            self._is_report_stale |= bool(changed_slots)
        if is_caught_up:
            self._is_report_stale |= live_tagger.refresh_model(timeout=0.05)
        return is_caught_up and (bool(live_tagger.tagger) or not live_tagger.is_loading_model)

    def index_results(self, records_by_key: Mapping[int, IndexedRecord]) -> None:
        self.result_index.update_results(records_by_key)
        self._is_report_stale = True

    def step_reliability_measurement(self) -> bool:
        """Run one step of the measurement, starting one if due. Return True if steps remain."""
        start_time, tagger = time.monotonic(), self._live_tagger.tagger
        if (
            tagger
            and self._is_report_stale
            and not self._measurement
            and start_time >= self._cooldown_deadline
        ):
            self._measurement = reliability.measure_reliability(tagger)
            self._measurement_seconds = 0.0
            self._is_report_stale = False
        measurement, self._measurement = self._measurement, None
        if measurement:
            try:
                next(measurement)
                self._measurement = measurement
            except StopIteration as stop:
                self.reliability_report = stop.value
            except UnavailableError:
                self._is_report_stale = True
                raise
            now = time.monotonic()
            self._measurement_seconds += now - start_time
            self._cooldown_deadline = now + _MEASUREMENT_COOLDOWN_FACTOR * self._measurement_seconds
        return bool(self._measurement)

    def explain_video(self, video: str) -> Explanation:
        slot = self.require_slot(video)
        return explanation.explain_video(self.require_tagger(), slot)

    def get_click_neighbours(self, video: str, limit: int) -> list[Neighbour]:
        slot = self.require_slot(video)
        return explanation.find_click_neighbours(self._live_tagger.inputs, slot, limit)

    def get_related_videos(self, video: str, limit: int) -> list[RelatedVideo]:
        pairs = iter_video_pairs(self.require_tagger(), np.array([self.require_slot(video)]), limit)
        return [RelatedVideo(pair.related, pair.related_title, pair.score) for pair in pairs]

    def get_related_queries(self, query: str, limit: int) -> list[RelatedQuery]:
        [scored_queries] = find_related_queries(self._live_tagger.inputs, [query], limit)
        return [RelatedQuery(*scored_query) for scored_query in scored_queries]

    def search_videos(self, query: str, limit: int) -> list[ListedVideo]:
        """Return matches by id, then title, then tag; for a blank `query`, the latest results."""
        if not query.strip():
            return list(map(self._build_listed_video, self.result_index.get_recent_slots(limit)))
        id_matches = {self.find_slot(query), self.find_slot(query.strip())} - {-1}
        slots = [*id_matches, *self._name_index.search_titles(query, limit)]
        for tag in self._find_tags(query):
            for given in (True,) if tag in self._get_blocked_tags() else (False, True):
                slots += [row.slot for row in self.result_index.find_by_tag(tag, given, limit)]
        return list(map(self._build_listed_video, list(dict.fromkeys(slots))[:limit]))

    def get_tag_videos(self, name: str, given: bool, limit: int, offset: int) -> TagVideos:
        """Return a page of the videos that were given the tag or, if not `given`, had it added."""
        tag = self.require_tag(name)
        ids, titles = self.catalogue.ids, self.catalogue.titles
        summary = self._summarize_tag(tag, blocked=tag in self._get_blocked_tags())
        videos = []
        if given or summary.added:
            videos = [
                TaggedVideo(ids[row.slot], titles[row.slot], row.score, row.confidence)
                for row in self.result_index.find_by_tag(tag, given, limit, offset)
            ]
        return TagVideos(**vars(summary), videos=videos)

    def list_tags(self, query: str, worst_first: bool, limit: int, offset: int) -> TagList:
        """Return a page of the measured, unblocked tags whose name contains `query`."""
        report = self.reliability_report
        assert report
        names, blocked_tags = self._vocabulary.names, self._get_blocked_tags()
        normalized_query, query_forms = normalize_text(query), get_search_forms(query)

        def is_match(name: str) -> bool:
            return normalized_query in name or any(
                query_form in name_form
                for query_form in query_forms
                for name_form in _get_cached_search_forms(name)
            )

        tags = [tag for tag in report.tags if tag not in blocked_tags and is_match(names[tag])]
        if worst_first:
            tags.sort(key=lambda tag: report.tags[tag].high)
        page = [self._summarize_tag(tag, blocked=False) for tag in tags[offset : offset + limit]]
        return TagList(report.video_count, len(tags), page)

    @property
    def has_tagger(self) -> bool:
        return self._live_tagger.tagger is not None

    def require_tagger(self) -> Tagger:
        if not self._live_tagger.tagger:
            raise UnavailableError("there is no model yet: check that `coclick learn` is running")
        return self._live_tagger.tagger

    def find_slot(self, video: str) -> int:
        """Return the slot of the video with this id, or -1 if it is unknown or deleted."""
        slot = int(self.catalogue.slots.find([hash_video_id(video)])[0])
        return slot if slot >= 0 and self.catalogue.live[slot] else -1

    def require_slot(self, video: str) -> int:
        if (slot := self.find_slot(video)) < 0:
            raise NotFoundError("there is no such video")
        return slot

    def require_tag(self, name: str) -> int:
        if not (tags := self._find_tags(name)):
            raise NotFoundError("there is no such tag")
        return tags[0]

    def is_blocked(self, tag: str) -> bool:
        canonicalize = self._vocabulary.canonicalize
        return canonicalize(tag) in map(canonicalize, self._live_tagger.inputs.blocks.tags)

    def _find_tags(self, name: str) -> list[int]:
        """Return the exact match, then tags on visible videos that share a search form with it."""
        exact_match, video_counts = self._vocabulary.find(name), self.result_index.video_counts
        variants = [
            tag
            for tag in self._name_index.find_tags(name)
            if video_counts[tag, True] or video_counts[tag, False]
        ]
        return variants if exact_match is None else [exact_match, *variants]

    def _get_blocked_tags(self) -> set[int | None]:
        """Responses apply blocks immediately, even if the published results predate them."""
        return set(map(self._vocabulary.find, self._live_tagger.inputs.blocks.tags))

    def _build_listed_video(self, slot: int) -> ListedVideo:
        blocked_tags, get_spelling = self._get_blocked_tags(), self._vocabulary.get_display_spelling
        rows = [
            row
            for row in self.result_index.get_video_tags(slot)
            if row.given or row.tag not in blocked_tags
        ]
        tags = [
            ListedTag(get_spelling(row.tag), row.score, row.confidence, row.given)
            for row in rows[:_MAX_TAGS_PER_VIDEO]
        ]
        return ListedVideo(self.catalogue.ids[slot], self.catalogue.titles[slot], tags)

    def _summarize_tag(self, tag: int, blocked: bool) -> TagSummary:
        video_counts, report = self.result_index.video_counts, self.reliability_report
        return TagSummary(
            tag=self._vocabulary.get_display_spelling(tag),
            given=video_counts[tag, True],
            added=0 if blocked else video_counts[tag, False],
            blocked=blocked,
            reliability=report.tags.get(tag) if report else None,
        )
