"""Decoding of one Kafka record value or JSON Lines line: JSON, MessagePack or registry-framed."""

import codecs
import re
from collections.abc import Callable
from typing import Any

import msgpack
import msgspec

from coclick.events import limits
from coclick.events.records import InvalidEventError, Reason

# The first bytes of a MessagePack map or array.
_MSGPACK_CONTAINER_TYPES = frozenset([*range(0x80, 0xA0), *range(0xDC, 0xE0)])


def decode_payload(payload: bytes, decode_framed: Callable[[bytes], Any] | None = None) -> Any:
    """Return the row or list of rows in `payload`, or raise `InvalidEventError`.

    `decode_framed` decodes payloads in the schema registry's wire format.
    """
    if len(payload) > limits.MAX_RECORD_BYTES:
        raise make_size_error()
    if decode_framed and _is_framed(payload):
        return decode_framed(payload)
    try:
        if payload and payload[0] in _MSGPACK_CONTAINER_TYPES:
            # msgpack allocates an array as soon as it has read the length.
            max_length = min(len(payload), 2 * limits.MAX_EVENTS_PER_RECORD)
            rows = msgpack.unpackb(payload, timestamp=3, max_array_len=max_length)
        else:
            rows = msgspec.json.decode(payload.removeprefix(codecs.BOM_UTF8))
    except RecursionError, msgpack.StackError:
        raise make_depth_error() from None
    except (ValueError, TypeError, OverflowError, msgspec.DecodeError) as error:
        raise InvalidEventError(Reason.UNDECODABLE, _describe_error(payload, error)) from None
    if isinstance(rows, list) and len(rows) > limits.MAX_EVENTS_PER_RECORD:
        detail = f"an array of over {limits.MAX_EVENTS_PER_RECORD:,} events"
        raise InvalidEventError(Reason.OVER_LIMIT, detail)
    return rows


def make_size_error() -> InvalidEventError:
    detail = f"larger than {limits.MAX_RECORD_BYTES // 2**20} MiB"
    return InvalidEventError(Reason.OVER_LIMIT, detail)


def make_depth_error() -> InvalidEventError:
    detail = f"nested more than {limits.MAX_NESTING_DEPTH} levels deep"
    return InvalidEventError(Reason.OVER_LIMIT, detail)


def _is_framed(payload: bytes) -> bool:
    """Detect the schema registry's wire format: a zero byte and a four-byte schema id."""
    return payload.startswith(b"\0") and len(payload) >= 5


def _describe_error(payload: bytes, error: Exception) -> str:
    if _is_framed(payload):
        return "framed for a schema registry (Avro or Protobuf): give --schema-registry URL"
    if payload and payload[0] in _MSGPACK_CONTAINER_TYPES:
        return "not valid MessagePack, or an array in it is too long"
    if not payload.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[")):
        return "neither JSON nor MessagePack"
    if re.search(rb'":\s*-?(NaN|Infinity)\b', payload):
        return "not valid JSON, which has no NaN or Infinity: write null"
    return "not UTF-8 text" if isinstance(error, UnicodeError) else f"not valid JSON ({error})"
