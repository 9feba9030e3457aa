"""Construction of events from raw field values. Invalid values raise `InvalidEventError`.

`fields` maps coclick's field names to raw values, and `row` is the row they were extracted from.
"""

from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import islice
from typing import Any

from coclick.events import limits
from coclick.events.identity import contains_contact_info
from coclick.events.records import Click, Event, InvalidEventError, Reason, Search, Verdict, Video
from coclick.formats.parsing import envelopes, placeholders, values
from coclick.formats.parsing.envelopes import Row
from coclick.formats.parsing.fields import (
    CLICK_FIELDS,
    UPDATABLE_FIELDS,
    VERDICT_FIELDS,
    VIDEO_FIELDS,
    Field,
)

# A click needs one of these to link its video to others.
CONTEXT_FIELDS = frozenset(["query", "session", "user", "query_id"])
_SCALAR_FIELDS = CONTEXT_FIELDS | {"video", "title", "description"}


class Skipped(Enum):
    """The outcome of a valid row that produces no event."""

    IGNORED = "an unused event, such as an impression or a search without a click"
    FRAMING = "a bulk header, which is not counted as an event"


Outcome = Event | Skipped | InvalidEventError


class SearchRowError(InvalidEventError):
    """A search row lacks the video field. This is an error only if its file has no usable row."""


def build_clicks(fields: Row, row: Row) -> list[Outcome]:
    """Build a click per video. An empty field is not an error: a search may have no click."""
    if "video" not in fields:
        raise _make_missing_field_error("video", row)
    if CONTEXT_FIELDS.isdisjoint(fields):
        raise _make_missing_field_error("query, session or user", row)
    videos = fields["video"]
    if type(videos) is not list or not videos:
        return [_build_click(fields)]
    if len(videos) > limits.MAX_VIDEOS_PER_CLICK:
        raise InvalidEventError(
            Reason.OVER_LIMIT, f"a click on over {limits.MAX_VIDEOS_PER_CLICK:,} videos"
        )
    return [_build_click(fields | {"video": video}) for video in videos]


def _build_click(fields: Row) -> Click | Skipped:
    parsed = _parse_fields(fields, CLICK_FIELDS)
    if not parsed.get("video"):
        return Skipped.IGNORED
    click = Click(**parsed)
    if not (click.count and (click.query or click.session or click.user or click.query_id)):
        return Skipped.IGNORED
    if click.tags:
        _validate_tag_length(click.tags)
    return click


def build_session_search(fields: Row) -> Click | None:
    """Return the row's query, visitor and time as a click without a video, if it has them."""
    try:
        context = {name: fields.get(name) for name in ("query", "user", "session", "time")}
        search = Click("", **_parse_fields(context, CLICK_FIELDS))
    except InvalidEventError:
        return None
    return search if search.query and (search.user or search.session) else None


def build_search(fields: Row) -> Search | Skipped:
    parsed = _parse_fields(fields, CLICK_FIELDS)
    if parsed.get("query_id") and parsed.get("query"):
        return Search(parsed["query_id"], parsed["query"], parsed.get("time"))
    return Skipped.IGNORED


def build_video(fields: Row, row: Row, partial: bool) -> Video:
    """Build a video. If `partial`, absent fields are marked unchanged instead of cleared."""
    # Report a missing id before any invalid value, because it indicates a different schema.
    if fields.get("video") is None:
        raise _make_missing_field_error("video", row)
    # Debezium's deletion marker. The row's other values are stale or synthetic.
    if "__deleted" in row and envelopes.unwrap_value(row["__deleted"]) in (True, "true"):
        fields, partial = {"video": fields["video"], "deleted": True}, False
    if dict in map(type, fields.values()):
        fields = {name: envelopes.unwrap_value(value) for name, value in fields.items()}
    unavailable = [
        name for name, value in fields.items() if value in placeholders.DEBEZIUM_UNAVAILABLE
    ]
    if partial or unavailable:
        unchanged = [
            name
            for name in UPDATABLE_FIELDS
            if name in unavailable or (partial and name not in fields)
        ]
        fields = {**fields, **dict.fromkeys(unchanged), "unchanged": unchanged}
    if not (parsed := _parse_fields(fields, VIDEO_FIELDS)).get("video"):
        raise _make_missing_field_error("video", row)
    # Records written by `send` carry these two flags, which parsed values no longer imply.
    no_tags = row.get("no_tags") is True or fields.get("tags") in ([], "[]", "{}")
    local_time = row.get("local_time") is True or (
        "updated" in parsed and values.is_naive_timestamp(fields["updated"])
    )
    video = Video(**parsed, no_tags=no_tags, local_time=local_time)
    _validate_tag_length((*video.tags, *video.rejected_tags, *(video.auto_tags or ())))
    return video


def build_verdict(fields: Row, row: Row) -> Verdict | Skipped:
    """Build a verdict. An empty one is skipped, since a table may be only partly reviewed."""
    if "verdict" not in fields:
        raise _make_missing_field_error("verdict", row)
    if not _parse_fields({"verdict": fields["verdict"]}, VERDICT_FIELDS).get("verdict"):
        return Skipped.IGNORED
    parsed = _parse_fields(fields, VERDICT_FIELDS)
    for name in ("video", "tag"):
        if not parsed.get(name):
            raise _make_missing_field_error(name, row)
    return Verdict(**parsed)


def _parse_fields(fields: Row, specs: Mapping[str, Field]) -> dict[str, Any]:
    parsed = {}
    for name, value in fields.items():
        if not (field := specs.get(name)):
            continue
        if type(value) is str:
            if value not in field.placeholders:
                parsed[name] = field.parse(name, value)
            continue
        if type(value) is dict or type(value) is list:
            value = _unwrap_scalar(name, envelopes.unwrap_value(value))
        if not field.is_blank(value):
            parsed[name] = field.parse(name, value)
    return parsed


def _unwrap_scalar(name: str, value: Any) -> Any:
    """Unwrap a one-element list (search engines) or an object that contains an id (APIs)."""
    if name not in _SCALAR_FIELDS:
        return value
    # Snowplow logs a query as a list of terms.
    if name == "query" and isinstance(value, list) and {str, int}.issuperset(map(type, value)):
        return " ".join(map(str, value))
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if isinstance(value, dict) and name in ("video", "user", "session"):
        return value.get(f"{name}Id", value.get("id", value))
    return value


def _validate_tag_length(tags: Sequence[str]) -> None:
    if sum(map(len, tags)) > limits.MAX_TOTAL_TAG_CHARS:
        detail = f"the tags add up to more than {limits.MAX_TOTAL_TAG_CHARS:,} characters"
        raise InvalidEventError(Reason.OVER_LIMIT, detail)


def _make_missing_field_error(description: str, row: Row) -> InvalidEventError:
    # In a table without a header, the keys are a user's click data, so redact contact details.
    names = (
        "..." if contains_contact_info(name := repr(key)[:200]) else name for key in islice(row, 30)
    )
    field_list = ", ".join(name[:40] for name in names) or "none"
    return InvalidEventError(
        Reason.MISSING_FIELD,
        f"no value for {description} (fields found: {field_list}); map another name with --field",
    )
