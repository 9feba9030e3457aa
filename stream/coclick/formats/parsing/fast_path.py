"""Fast path for clicks with coclick's own field names, decoded and validated by msgspec.

It returns the same clicks as `Parser` or else None, so every error comes from `Parser`.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from coclick.events import limits
from coclick.events.records import Click, InvalidEventError
from coclick.formats.parsing import values
from coclick.formats.parsing.ids import normalize_video_id
from coclick.formats.parsing.placeholders import NO_QUERY, NO_QUERY_ID, NO_VIDEO, NO_VISITOR
from coclick.formats.parsing.queries import decode_query

_Id = (
    Annotated[str, Meta(max_length=limits.MAX_ID_CHARS)] | Annotated[int, Meta(ge=0, lt=2**63 - 1)]
)


class _ClickRow(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    video: _Id
    query: Annotated[str, Meta(max_length=limits.MAX_QUERY_CHARS)] | None = None
    user: _Id | None = None
    session: _Id | None = None
    count: Annotated[int, Meta(ge=1, le=limits.MAX_CLICK_COUNT)] = 1
    time: str | int | float | None = None
    query_id: Annotated[str, Meta(max_length=limits.MAX_ID_CHARS)] = ""


_Payload = _ClickRow | Annotated[list[_ClickRow], Meta(max_length=limits.MAX_EVENTS_PER_RECORD)]
_decode_json = msgspec.json.Decoder(_Payload).decode
_decode_msgpack = msgspec.msgpack.Decoder(_Payload).decode


def decode_clicks(payload: bytes) -> list[Click] | None:
    """Return the clicks in `payload`, or None if any row needs the full parser."""
    if not 0 < len(payload) <= limits.MAX_RECORD_BYTES:
        return None
    try:
        rows = (_decode_json if payload[0] < 0x80 else _decode_msgpack)(payload)
        return (
            [_build_click(rows)] if isinstance(rows, _ClickRow) else list(map(_build_click, rows))
        )
    except ValueError, msgspec.DecodeError, InvalidEventError:
        return None


def _build_click(row: _ClickRow) -> Click:
    """Raise `ValueError` if `row` needs the full parser."""
    video, query, query_id = str(row.video), row.query or "", row.query_id
    if "+" in query or "%" in query:
        query = decode_query(query)
    user = "" if row.user is None else str(row.user)
    session = "" if row.session is None else str(row.session)
    if (
        (video in NO_VIDEO or video.isspace())
        or (query and (query in NO_QUERY or query.isspace()))
        or (query_id and (query_id in NO_QUERY_ID or query_id.isspace()))
    ):
        raise ValueError
    # Placeholders for signed-out visitors are too common to fall back to the parser.
    if user and (user in NO_VISITOR or user.isspace()):
        user = ""
    if session and (session in NO_VISITOR or session.isspace()):
        session = ""
    if not (query or user or session):
        raise ValueError
    time = None if row.time is None else values.parse_timestamp("time", row.time)
    return Click(normalize_video_id(video), query, user, session, row.count, time, query_id)
