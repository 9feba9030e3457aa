"""Serialization of the records of the tags topic."""

from typing import Literal

import msgpack
import msgspec

from coclick.events.records import InvalidEventError, Reason, Result
from coclick.formats.readers.payloads import decode_payload

_decode_json_result = msgspec.json.Decoder(Result).decode


def encode_result(result: Result, format: Literal["json", "msgpack"]) -> bytes:
    if format == "json":
        return msgspec.json.encode(result)
    return bytes(msgpack.packb(msgspec.to_builtins(result)))


def decode_result(payload: bytes) -> Result:
    """Decode a result in either format, or raise `InvalidEventError`."""
    try:
        if payload.startswith(b"{"):
            return _decode_json_result(payload)
        return msgspec.convert(decode_payload(payload), Result)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InvalidEventError(Reason.BAD_VALUE, f"not a result ({error})") from None
