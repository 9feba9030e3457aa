"""Unwrapping of rows and values from database, search engine and API envelopes."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

Row = dict[str, Any]

# Create, snapshot read, update, delete, truncate, message.
_DEBEZIUM_OPERATIONS = ("c", "r", "u", "d", "t", "m")
# Keys under which APIs nest a video's details, next to its id.
_DETAIL_KEYS = ("snippet", "attributes", "fields", "node")
# A row without any of these keys has no envelope.
ENVELOPE_KEYS = frozenset(["payload", "op", "_source", *_DETAIL_KEYS])
# Type wrappers of Avro JSON, MongoDB and WordPress, as in {"string": "v1"}.
_WRAPPER_KEYS = {"string", "int", "long", "double", "boolean", "array", "rendered"}
_WRAPPER_KEYS |= {"$oid", "$date", "$numberInt", "$numberLong"}
# Wrappers of Parquet lists in BigQuery, and of GraphQL connections.
_WRAPPER_KEYS |= {"list", "element", "edges", "nodes", "node"}
# Google Analytics has one key per type, and sets one of them.
_TYPED_VALUE_KEYS = frozenset(["string_value", "int_value", "float_value", "double_value"])


def unwrap_envelope(row: Row, is_catalogue: bool) -> Row | None:
    """Return the inner row, merged with the envelope's keys so that paths can still reach those.

    Return None for a change event to ignore, such as an update of an already counted click.

    >>> unwrap_envelope({"_id": "v1", "_source": {"title": "Rye"}}, True)["title"]
    'Rye'
    """
    if "schema" in row and isinstance(inner := row.get("payload"), dict):
        inner = unwrap_envelope(decode_decimals(inner, row["schema"]), is_catalogue)
        return inner and _merge_rows(inner, row)
    if row.get("op") in _DEBEZIUM_OPERATIONS and ("before" in row or "after" in row):
        return _unwrap_change_event(row, is_catalogue)
    if isinstance(row.get("_source"), dict):
        return _merge_rows(row["_source"], row)
    for name in _DETAIL_KEYS if is_catalogue else ():
        if isinstance(row.get(name), dict):
            row = _merge_rows(row, row[name])
    return row


def decode_decimals(value: Any, schema: Any) -> Any:
    """Decode the decimals, which are base64, that a Kafka Connect `schema` declares in `value`."""
    match schema, value:
        case {
            "name": "org.apache.kafka.connect.data.Decimal",
            "parameters": {"scale": scale},
        }, str():
            return _decode_decimal(value, scale)
        case {"name": "io.debezium.data.VariableScaleDecimal"}, {
            "value": str(text),
            "scale": scale,
        }:
            return _decode_decimal(text, scale)
        case {"fields": list(fields)}, dict():
            schemas = {str(field.get("field")): field for field in fields if type(field) is dict}
            return {name: decode_decimals(item, schemas.get(name)) for name, item in value.items()}
    return value


def _decode_decimal(text: str, scale: Any) -> Decimal | str:
    """Return `text` if it is not a two's complement integer with a `scale` of at most 100."""
    with suppress(ValueError, TypeError, OverflowError):
        if len(text) <= 100 and abs(int(scale)) <= 100:
            unscaled = int.from_bytes(base64.b64decode(text, validate=True), signed=True)
            return Decimal(f"{unscaled}E{-int(scale)}")
    return text


def _merge_rows(primary: Row, fallback: Row) -> Row:
    return primary | {name: value for name, value in fallback.items() if name not in primary}


def _unwrap_change_event(event: Row, is_catalogue: bool) -> Row | None:
    operation = event["op"]
    if operation not in (("c", "r", "u", "d") if is_catalogue else ("c", "r")):
        return None
    row = event.get("before" if operation == "d" else "after")
    # MongoDB's documents come as JSON text.
    if isinstance(row, str):
        with suppress(msgspec.DecodeError, RecursionError):
            row = msgspec.json.decode(row)
    if not isinstance(row, dict):
        # This deletion has only a record key; the tombstone that follows it has the same key.
        return None if operation == "d" else event
    return _merge_rows(
        row | {"__deleted": True} if operation == "d" else row, event | {"after": row}
    )


def unwrap_value(value: Any) -> Any:
    """Remove type wrappers from `value`.

    >>> unwrap_value({"$date": {"$numberLong": "7"}})
    '7'
    """
    while type(value) is dict and len(value) == 1 and _WRAPPER_KEYS.issuperset(value):
        [value] = value.values()
    if type(value) is dict and value and _TYPED_VALUE_KEYS.issuperset(value):
        return next((item for item in value.values() if item is not None), None)
    return value


def find_object_lists(row: Row, depth: int) -> Iterator[tuple[str, list[Any]]]:
    """Yield `(key, list)` for each list of objects within `depth` levels of `row`."""
    for name, value in row.items():
        if isinstance(value, list) and any(isinstance(item, dict) for item in value[:5]):
            yield name, value
        elif isinstance(value, dict) and depth > 1:
            yield from find_object_lists(value, depth - 1)
