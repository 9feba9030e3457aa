"""The fields of clicks, videos and verdicts: each one's parser, JSON Schema and aliases."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from coclick.events import limits
from coclick.events.records import InvalidEventError
from coclick.events.transcripts import extract_keywords
from coclick.formats.parsing import ids, lists, queries, values
from coclick.formats.parsing.placeholders import (
    NO_QUERY,
    NO_QUERY_ID,
    NO_TEXT,
    NO_VALUE,
    NO_VIDEO,
    NO_VISITOR,
)


class Field(NamedTuple):
    parse: Callable[[str, object], Any]
    schema: Mapping[str, object]
    # Alternative column names: normalized, space-separated, in priority order.
    aliases: str = ""
    # Strings that mean a missing value.
    placeholders: frozenset[str] = NO_VALUE

    def is_blank(self, value: object) -> bool:
        if isinstance(value, str):
            return value in self.placeholders
        if isinstance(value, int | float) and value in (0, -1):
            return str(value) in self.placeholders
        # Data frames write a missing value as NaN.
        return value is None or value != value


def _make_text_field(
    limit: int, aliases: str = "", placeholders: frozenset[str] = NO_TEXT
) -> Field:
    schema = {"type": ["string", "integer", "null"], "maxLength": limit}
    return Field(partial(values.parse_text, limit=limit), schema, aliases, placeholders)


def _make_video_id_field(aliases: str) -> Field:
    return _make_text_field(limits.MAX_ID_CHARS, aliases, NO_VIDEO)._replace(
        parse=ids.parse_video_id
    )


def _parse_time(field: str, value: object) -> int:
    try:
        return values.parse_timestamp(field, value)
    except InvalidEventError as error:
        remedy = f"to do without it, give --field {field}="
        raise InvalidEventError(error.reason, f"{error.detail}; {remedy}") from None


def _make_time_field(aliases: str) -> Field:
    description = "ISO 8601, or an epoch time in any unit from seconds to nanoseconds"
    schema = {"type": ["string", "number", "null"], "description": description}
    return Field(_parse_time, schema, aliases)


_TAG_LIST_SCHEMA = {
    "type": ["array", "string", "null"],
    "items": {"type": ["string", "integer"], "maxLength": limits.MAX_TAG_CHARS},
    "maxItems": limits.MAX_TAGS_PER_VIDEO,
}


def _make_lenient_text_field(
    limit: int, aliases: str, transform: Callable[[str], str] = str.strip
) -> Field:
    """Make an optional text field that also accepts lists and objects, and ignores other values."""

    def parse_value(field: str, value: object) -> str:
        return transform(values.parse_text(field, ", ".join(lists.extract_names(value)), limit))

    return Field(parse_value, {"maxLength": limit}, aliases)


def _filter_http_url(text: str) -> str:
    return text if text.startswith(("https://", "http://")) else ""


def _parse_unchanged(_: str, value: object) -> tuple[str, ...]:
    return tuple(
        name for name in UPDATABLE_FIELDS if isinstance(value, list | tuple) and name in value
    )


_BOOL_FIELD = Field(values.parse_bool, {"type": ["boolean", "null"]})
_ID_ALIASES = "videoid itemid item sku productid contentid mediaid"
URL_ALIASES = "clickedurl clickurl url page landingpage"

CLICK_FIELDS = {
    "video": _make_video_id_field(f"{_ID_ALIASES} objectid objectids {URL_ALIASES}"),
    "query": _make_text_field(
        limits.MAX_QUERY_CHARS, "searchterm searchquery userquery querytext keyword q", NO_QUERY
    )._replace(parse=queries.parse_query),
    "user": _make_text_field(
        limits.MAX_ID_CHARS,
        "userid visitorid clientid anonymousid anonid userpseudoid usertoken",
        NO_VISITOR,
    ),
    "session": _make_text_field(limits.MAX_ID_CHARS, "sessionid", NO_VISITOR),
    "count": Field(
        values.parse_count,
        {"type": ["integer", "null"], "minimum": 0, "maximum": limits.MAX_CLICK_COUNT},
        "clicks clickcount urlclicks eventcount",
        # A report's "-" may mean that there were no clicks, so it must not default to a count of 1.
        NO_VALUE - {"-"},
    ),
    "time": _make_time_field(
        "timestamp eventtime clicktime querytime timelocal ts datetime date datadate"
    ),
    "query_id": _make_text_field(limits.MAX_ID_CHARS, "", NO_QUERY_ID),
    "title": _make_text_field(limits.MAX_TITLE_CHARS),
    "description": _make_text_field(limits.MAX_DESCRIPTION_CHARS),
    "tags": Field(lists.parse_given_tags, _TAG_LIST_SCHEMA),
}

VIDEO_FIELDS = {
    "video": _make_video_id_field(f"{_ID_ALIASES} id objectid {URL_ALIASES}"),
    "title": _make_text_field(limits.MAX_TITLE_CHARS, "videotitle name"),
    "description": _make_text_field(limits.MAX_DESCRIPTION_CHARS, "summary synopsis"),
    "tags": Field(lists.parse_given_tags, _TAG_LIST_SCHEMA, "keywords labels"),
    "transcript": _make_lenient_text_field(
        limits.MAX_TRANSCRIPT_CHARS, "captions subtitles", extract_keywords
    ),
    "channel": _make_lenient_text_field(
        limits.MAX_TITLE_CHARS, "channeltitle channelname uploader creator channelid"
    ),
    "category": _make_lenient_text_field(
        limits.MAX_TITLE_CHARS, "categories categoryname genre genres categoryid"
    ),
    "url": _make_lenient_text_field(
        limits.MAX_ID_CHARS, "webpageurl videourl permalink link", _filter_http_url
    ),
    "rejected_tags": Field(lists.parse_tags, _TAG_LIST_SCHEMA, "", NO_TEXT),
    # Even an empty cell shows that the source stores coclick's tags separately from its own.
    "auto_tags": Field(lists.parse_tags, _TAG_LIST_SCHEMA, "", frozenset()),
    "visible": _BOOL_FIELD,
    "deleted": _BOOL_FIELD._replace(aliases="isdeleted"),
    "updated": _make_time_field("updatedat lastmodified modified"),
    "unchanged": Field(_parse_unchanged, {"type": ["array", "null"], "items": {"type": "string"}}),
}

_DECISIONS = {
    **dict.fromkeys(("accept", "accepted", "yes", "y"), "accept"),
    **dict.fromkeys(("reject", "rejected", "no", "n"), "reject"),
    **dict.fromkeys(("clear", "cleared"), "clear"),
}


def _parse_decision(field: str, value: object) -> str:
    # Booleans are rejected, because a checkbox column is false for every unreviewed row.
    if isinstance(value, str) and (word := value.strip().casefold()) in (*_DECISIONS, ""):
        return _DECISIONS.get(word, "")
    raise values.make_value_error(field, value, "accept, reject or clear")


def _parse_confidence(_: str, value: object) -> float | None:
    """Return None for an invalid value: it is optional, so it must not invalidate the verdict."""
    try:
        confidence = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return confidence if 0 <= confidence <= 1 else None


VERDICT_FIELDS = {
    "video": VIDEO_FIELDS["video"],
    "tag": _make_text_field(limits.MAX_TAG_CHARS, "tagname")._replace(parse=lists.parse_single_tag),
    "verdict": Field(_parse_decision, {"enum": list(_DECISIONS)}, "decision"),
    "editor": _make_text_field(limits.MAX_TAG_CHARS, "reviewer"),
    "time": _make_time_field("timestamp"),
    "confidence": Field(_parse_confidence, {"type": ["number", "null"]}),
    "sampled": _BOOL_FIELD,
}
# The fields that a partial update may leave unchanged.
UPDATABLE_FIELDS = [
    name for name in VIDEO_FIELDS if name not in ("video", "deleted", "updated", "unchanged")
]
