"""Field-by-field conflict resolution between a video's catalogue records.

Timestamps of the same kind are comparable, but those of different kinds are only loosely so. The
newest edit of each kind is therefore retained, and those few are then resolved in log order. The
result does not depend on the order in which ingest processes the records.
"""

from collections.abc import Collection, Iterable, Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from coclick.events.records import DAY_MS, Video

_TEXT_FIELDS = ("title", "description", "transcript", "channel", "category", "url", "tags")
_CONTENT_FIELDS = (*_TEXT_FIELDS, "rejected_tags", "auto_tags")
_FIELDS = (*_CONTENT_FIELDS, "visible", "deleted")
_EMPTY_VIDEO = Video("")
_MAX_CLOCK_SKEW_MS = 60_000
# How far a local time can be behind UTC, and how far ahead even if rounded up to a date.
_MAX_ZONE_LAG_MS, _MAX_ZONE_LEAD_MS = DAY_MS // 2, 2 * DAY_MS


class _TimestampKind(Enum):
    MISSING = auto()
    DATETIME = auto()
    DATE = auto()
    # Later than the record's timestamp, as a local time without a zone can be.
    FUTURE = auto()
    # Too far in the future for any time zone, so it is ignored.
    INVALID = auto()


class Edit(Struct, frozen=True, array_like=True):
    """One full or partial update of a video."""

    video: Video
    # The record's timestamp, partition and offset, and the event's index in the record's array.
    log_position: tuple[int, int, int, int]

    @property
    def record_time(self) -> int:
        return self.log_position[0]

    @property
    def timestamp_kind(self) -> _TimestampKind:
        if (updated := self.video.updated) is None:
            return _TimestampKind.MISSING
        if updated > self.record_time + _MAX_ZONE_LEAD_MS:
            return _TimestampKind.INVALID
        if self.video.local_time and updated % DAY_MS == 0:
            return _TimestampKind.DATE
        if updated > self.record_time + _MAX_CLOCK_SKEW_MS:
            return _TimestampKind.FUTURE
        return _TimestampKind.DATETIME

    @property
    def edit_time(self) -> int | None:
        return None if self.timestamp_kind is _TimestampKind.INVALID else self.video.updated

    def has_field(self, field: str) -> bool:
        return field not in self.video.unchanged


def merge_edit(edits: Sequence[Edit], new: Edit) -> list[Edit]:
    """Add `new` to `edits`. Return those that can still determine a field, in log order."""
    if new.video.deleted:
        new = replace(new, video=replace(new.video, unchanged=()))
    elif not edits:
        return [new]
    retained, same_kind = [], [new]
    for edit in edits:
        if edit.timestamp_kind is not new.timestamp_kind:
            retained.append(edit)
        elif edit.log_position != new.log_position:
            same_kind.append(edit)
    same_kind.sort(key=lambda edit: (edit.edit_time or 0, edit.log_position), reverse=True)
    covered_fields: set[str] = set()
    for edit in same_kind:
        if fields := set(filter(edit.has_field, _FIELDS)) - covered_fields:
            retained.append(_drop_fields(edit, covered_fields) if covered_fields else edit)
            covered_fields |= fields
    return _clear_content_if_deleted(sorted(retained, key=lambda edit: edit.log_position))


def resolve_video(edits: Sequence[Edit]) -> Video:
    """Return the video's current state. `edits` must be in log order."""
    if len(edits) == 1 and not edits[0].video.unchanged:
        return edits[0].video
    sources = {field: edit.video for field in _FIELDS if (edit := _find_newest_edit(field, edits))}
    values = {field: getattr(video, field) for field, video in sources.items()}
    video_id = max(edit.video.video for edit in edits)
    return Video(video_id, **values, no_tags=sources.get("tags", _EMPTY_VIDEO).no_tags)


def is_superseded(edit: Edit, edits: Sequence[Edit]) -> bool:
    """Return whether `edit`, just merged into `edits`, determines none of the video's fields."""
    sources = (_find_newest_edit(field, edits) for field in _FIELDS)
    return not any(source and source.log_position == edit.log_position for source in sources)


def _find_newest_edit(field: str, edits: Iterable[Edit]) -> Edit | None:
    newest = None
    for edit in edits:
        if edit.has_field(field) and not (newest and _is_certainly_older(edit, newest)):
            newest = edit
    return newest


def _is_certainly_older(edit: Edit, previous: Edit) -> bool:
    """Return whether `edit` was made before `previous`, which precedes it in the log."""
    if (upper_bound := edit.edit_time) is None or previous.timestamp_kind is _TimestampKind.INVALID:
        return False
    if edit.timestamp_kind is _TimestampKind.DATE:
        upper_bound += DAY_MS
    if previous.timestamp_kind is _TimestampKind.FUTURE:
        return upper_bound + _MAX_CLOCK_SKEW_MS < previous.record_time
    if previous.edit_time is not None:
        return upper_bound < min(previous.edit_time, previous.record_time)
    # The tolerance for clock skew and time zones must not restore a deleted or hidden video.
    if _is_visible(previous.video) or not _is_visible(edit.video):
        upper_bound += _MAX_ZONE_LAG_MS if edit.video.local_time else _MAX_CLOCK_SKEW_MS
    return upper_bound < previous.record_time


def _is_visible(video: Video) -> bool:
    return video.visible and not video.deleted


def _drop_fields(edit: Edit, fields: Collection[str]) -> Edit:
    defaults = {field: getattr(_EMPTY_VIDEO, field) for field in fields if field != "deleted"}
    unchanged = tuple(sorted({*edit.video.unchanged, *fields}))
    return replace(edit, video=replace(edit.video, **defaults, unchanged=unchanged))


def _clear_content_if_deleted(edits: list[Edit]) -> list[Edit]:
    if not resolve_video(edits).deleted:
        return edits
    defaults = {field: getattr(_EMPTY_VIDEO, field) for field in _CONTENT_FIELDS}
    return [replace(edit, video=replace(edit.video, **defaults)) for edit in edits]
