"""Totals of the events that were read, and warnings about likely configuration errors."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from coclick.arrays.ragged import ensure_capacity
from coclick.arrays.slots import SlotTable
from coclick.events.identity import hash_video_id
from coclick.events.records import Click, Event, Search, Verdict, Video
from coclick.formats import diagnosis
from coclick.formats.parsing.parser import InputKind, Parser
from coclick_workers.files.inputs.sampling import ColumnSampler

logger = logging.getLogger(__name__)
# Log the summary even in commands that otherwise log only warnings.
logger.setLevel(logging.INFO)

# Per-video bit flags: it is in the catalogue; clicks carry its metadata; it has tags.
_IN_CATALOGUE, _DESCRIBED, _TAGGED = 1, 2, 4
# The size at which each collection of id strings stops growing.
_MAX_TRACKED_IDS = 100_000
_MAX_REPLACED_RATIO = 0.1


class InputSummary:
    """Accumulates input statistics in a few bytes per video and no memory per click."""

    def __init__(self, parsers: Mapping[InputKind, Parser]) -> None:
        self._parsers = parsers
        self._samplers = {kind: ColumnSampler(parser) for kind, parser in parsers.items()}
        self._slots, self._flags = SlotTable(), np.zeros(0, np.uint8)
        self._catalogue_rows = self._replaced_rows = self._click_count = self._matched_clicks = 0
        self._first_catalogue_id = ""
        self._verdict_count, self._unmatched_verdict_ids = 0, list[str]()
        self._unmatched_click_ids: dict[str, None] = {}
        self._click_query_ids: set[str] = set()
        self._search_query_ids: set[str] = set()

    def add(self, events: Sequence[Event]) -> None:
        clicks = [event for event in events if type(event) is Click]
        if len(clicks) < len(events):
            self._add_videos([event for event in events if type(event) is Video])
            self._add_verdicts([event.video for event in events if type(event) is Verdict])
            if len(self._search_query_ids) < _MAX_TRACKED_IDS:
                self._search_query_ids.update(e.query_id for e in events if type(e) is Search)
        if clicks:
            self._add_clicks(clicks)

    def _assign_slots(self, events: Sequence[Video | Click]) -> list[int]:
        slots = self._slots.add([hash_video_id(event.video) for event in events])
        self._flags = ensure_capacity(self._flags, len(self._slots))
        return list(slots.tolist())

    def _add_videos(self, videos: list[Video]) -> None:
        for slot, video in zip(self._assign_slots(videos), videos, strict=True):
            previous = int(self._flags[slot])
            tagged = previous & _TAGGED if "tags" in video.unchanged else _TAGGED * bool(video.tags)
            self._flags[slot] = 0 if video.deleted else _IN_CATALOGUE | tagged
            self._replaced_rows += bool(
                previous & _IN_CATALOGUE and not (video.deleted or video.unchanged)
            )
            self._first_catalogue_id = self._first_catalogue_id or video.video
        self._catalogue_rows += len(videos)

    def _add_verdicts(self, videos: list[str]) -> None:
        self._verdict_count += len(videos)
        if self._catalogue_rows:
            pairs = zip(videos, self._match_catalogue(videos), strict=True)
            self._unmatched_verdict_ids += [video for video, is_matched in pairs if not is_matched]

    def _add_clicks(self, clicks: list[Click]) -> None:
        if with_metadata := [click for click in clicks if click.title or click.tags]:
            flags = [_DESCRIBED | _TAGGED * bool(click.tags) for click in with_metadata]
            slots = self._assign_slots(with_metadata)
            np.bitwise_or.at(self._flags, slots, np.array(flags, np.uint8))
        videos, counts = [click.video for click in clicks], [click.count for click in clicks]
        matched = self._match_catalogue(videos)
        self._click_count += sum(counts)
        self._matched_clicks += sum(compress(counts, matched))
        if len(self._unmatched_click_ids) < _MAX_TRACKED_IDS and not all(matched):
            self._unmatched_click_ids |= {
                video: None
                for video, is_matched in zip(videos, matched, strict=True)
                if not is_matched
            }
        if len(self._click_query_ids) < _MAX_TRACKED_IDS:
            self._click_query_ids.update(c.query_id for c in clicks if c.query_id and not c.query)

    def _match_catalogue(self, videos: Sequence[str]) -> list[bool]:
        if not self._catalogue_rows:
            return [False] * len(videos)
        slots = self._slots.find(list(map(hash_video_id, videos)))
        return list(((slots >= 0) & (self._flags[slots] & _IN_CATALOGUE > 0)).tolist())

    def _count_videos(self, flags: int) -> int:
        return int(np.count_nonzero(self._flags[: len(self._slots)] & flags))

    def format_totals(self) -> str:
        parts = []
        if videos := self._count_videos(_IN_CATALOGUE | _DESCRIBED):
            parts.append(
                f"{format_count(videos, 'video')}, {self._count_videos(_TAGGED):,} with tags"
            )
        if self._click_count:
            ratio = (
                f", {100 * self._matched_clicks // self._click_count}% on videos of the catalogue"
            )
            parts.append(
                format_count(self._click_count, "click") + (ratio if self._catalogue_rows else "")
            )
        if "verdicts" in self._parsers:
            parts.append(format_count(self._verdict_count, "verdict"))
        return f"read {'; '.join(parts) or 'no video and no click'}"

    def find_warnings(self, has_concepts: bool) -> Iterator[str]:
        yield from self._find_unmatched_mappings()
        # Once an id set is truncated, an empty intersection does not prove that no query joined.
        is_truncated = (
            max(len(self._click_query_ids), len(self._search_query_ids)) >= _MAX_TRACKED_IDS
            and self._search_query_ids
        )
        joined = len(self._click_query_ids & self._search_query_ids) or int(bool(is_truncated))
        videos = self._count_videos(_IN_CATALOGUE), self._count_videos(_TAGGED)
        counts = diagnosis.InputCounts(
            *videos, self._click_count, self._matched_clicks, len(self._click_query_ids), joined
        )
        for name, problem in diagnosis.find_problems(counts, has_concepts).items():
            yield f"{problem}: {self._suggest_remedy(name) or diagnosis.REMEDIES[name]}"
        if unmatched := self._unmatched_verdict_ids:
            yield (
                f"the catalogue lacks the video of {format_count(len(unmatched), 'verdict')},"
                f" such as {unmatched[0]!r}: check the ids"
            )
        if self._replaced_rows > _MAX_REPLACED_RATIO * self._catalogue_rows:
            yield (
                f"{self._replaced_rows:,} of {self._catalogue_rows:,} catalogue rows replace one"
                " with the same id: unless they are edits, check --field videos.video=NAME, or for"
                " a row per tag name the column tag and give --field tags=tag"
            )

    def _find_unmatched_mappings(self) -> Iterator[str]:
        """Warn about mappings that matched no row. An unscoped one need match only one input."""
        maps = {kind: parser.field_map for kind, parser in self._parsers.items()}
        matched = {
            field_map.settings[field]
            for field_map in maps.values()
            for field in field_map.matched_fields
        }
        # Titles and tags belong in a catalogue, which may be sent separately.
        optional_fields = () if "videos" in maps else ("title", "description", "tags")
        for setting in dict.fromkeys(
            setting
            for field_map in maps.values()
            for field, setting in field_map.settings.items()
            if field_map.paths[field] and setting not in matched and field not in optional_fields
        ):
            yield f"no row has what --field {setting} names: check its spelling"

    def _suggest_remedy(self, problem: str) -> str | None:
        """Return a remedy for `problem` based on the sampled columns, or None."""
        catalogue, log = (self._samplers.get(kind) for kind in ("videos", "clicks"))
        if problem == "no_tags" and catalogue and (column := catalogue.find_tag_column()):
            return f"if they are in {column!r}, give --field tags={column}"
        if problem != "unmet_clicks" or not (catalogue and log):
            return None
        (matches, column), kind = max(
            (
                catalogue.find_id_column(
                    lambda values: len(self._unmatched_click_ids.keys() & values)
                ),
                "videos",
            ),
            (log.find_id_column(lambda values: sum(self._match_catalogue(list(values)))), "clicks"),
        )
        click_id = next(iter(self._unmatched_click_ids))
        examples = f"a click names {click_id!r} and the catalogue {self._first_catalogue_id!r}"
        if matches <= self._matched_clicks:
            return f"{examples}; {diagnosis.REMEDIES[problem]}"
        return f"{examples}, but the values in {column!r} match; give --field {kind}.video={column}"


def format_count(number: int, noun: str) -> str:
    """Return, for example, "1 video" or "1,200 videos"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
