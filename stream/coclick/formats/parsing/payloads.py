"""Parsing of one Kafka record or JSON Lines line, which holds one row or an array of rows."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from coclick.events.records import InvalidEventError, Reason, Video
from coclick.formats.parsing import envelopes, event_builders, fast_path
from coclick.formats.parsing.parser import Outcome, Parser
from coclick.formats.parsing.selectors import resolve_path
from coclick.formats.readers.payloads import decode_payload
from coclick.formats.readers.row_schema import normalize_column_name


def parse_line(parser: Parser, line: bytes) -> Sequence[Outcome]:
    if parser.can_use_fast_path and (clicks := fast_path.decode_clicks(line)):
        return clicks
    return [outcome for row in _parse_payload(parser, line) for outcome in row]


def parse_record(parser: Parser, key: bytes | None, payload: bytes | None) -> Sequence[Outcome]:
    """Return the outcomes of a Kafka record.

    Each row contributes at most one error, whose index is the row's index in the record's array.
    The only exception raised is `UnavailableError`, when the schema registry is down.
    """
    if payload is None:
        return [_parse_tombstone(parser, key)]
    if parser.can_use_fast_path and (clicks := fast_path.decode_clicks(payload)):
        return clicks
    rows = _parse_payload(parser, payload)
    if len(outcomes := [outcome for row in rows for outcome in row]) == len(rows):
        return outcomes
    rows = [sorted(row, key=_is_error, reverse=True) for row in rows]
    remaining = (outcome for row in rows for outcome in row[1:] if not _is_error(outcome))
    return [*(row[0] for row in rows), *remaining]


def _is_error(outcome: Outcome) -> bool:
    return isinstance(outcome, InvalidEventError)


def _parse_payload(parser: Parser, payload: bytes) -> list[list[Outcome]]:
    """Return a list of outcomes for each row of `payload`."""
    try:
        rows = decode_payload(payload, parser.decode_framed)
    except InvalidEventError as error:
        return [[error]]
    return list(map(parser.parse, rows if isinstance(rows, list) else [rows]))


def _parse_tombstone(parser: Parser, key: bytes | None) -> Outcome:
    if parser.kind == "videos" and key:
        with suppress(UnicodeError, RecursionError, InvalidEventError):
            raw_id = _extract_video_id(_decode_key(key, parser), parser)
            # Debezium writes a MongoDB key's id as extended JSON within a string.
            if isinstance(raw_id, str) and re.match(r'"|\{\s*"\$', raw_id):
                with suppress(InvalidEventError):
                    raw_id = decode_payload(raw_id.encode())
            video = event_builders.build_video({"video": raw_id}, {}, partial=False)
            return Video(video.video, deleted=True)
    detail = "no value, and not a tombstone with a video id as its key"
    return InvalidEventError(Reason.UNDECODABLE, detail)


def _decode_key(key: bytes, parser: Parser) -> Any:
    if key.startswith(b"\0"):
        return decode_payload(key, parser.decode_framed)
    if key.startswith((b"{", b'"')):
        # The key may be a GUID in braces instead of JSON.
        with suppress(InvalidEventError):
            return decode_payload(key)
    # The key format of Kafka Connect's StringConverter.
    if struct := re.fullmatch(r"Struct\{(.*)\}", text := key.decode()):
        return dict(re.findall(r"(\w+)=(.*?)(?:,(?=\w+=)|$)", struct[1]))
    return text


def _extract_video_id(key: Any, parser: Parser) -> Any:
    """Return the id in a decoded key, which is a scalar or an object of primary key columns."""
    if isinstance(key, dict) and key.keys() == {"schema", "payload"}:
        key = envelopes.decode_decimals(key["payload"], key["schema"])
    if not isinstance(key, dict):
        return key
    if path := parser.field_map.paths.get("video"):
        return resolve_path(key, path, resolve_path(key, path.rpartition(".")[2]))
    if parser.field_map.surrogate_keys:
        surrogates = parser.field_map.surrogate_keys
        key = {name: key[name] for name in key if normalize_column_name(name) not in surrogates}
        return parser.field_map.extract_by_alias(key).get("video")
    if len(key) == 1:
        return next(iter(key.values()))
    return parser.field_map.extract_by_alias(key).get("video")
