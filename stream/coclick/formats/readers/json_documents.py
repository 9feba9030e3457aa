"""Streaming reader for JSON other than JSON Lines: arrays, indented objects and API pages."""

import sys
from collections.abc import Iterator
from decimal import Decimal
from typing import IO, Any

import ijson

from coclick.errors import CoclickError
from coclick.events import limits
from coclick.formats.readers.payloads import make_size_error
from coclick.formats.readers.row_schema import Rows, RowSchema

_CHUNK_BYTES = 2**16
# Skipping to the end of a larger item would take too long.
_MAX_SKIPPED_BYTES = 3 * limits.MAX_RECORD_BYTES
_MAX_DIGITS = sys.get_int_max_str_digits() or sys.int_info.default_max_str_digits
_LONG_NUMBER, _DIGITS_TO_ZERO = b"0" * (_MAX_DIGITS + 1), bytes.maketrans(b"123456789", b"0" * 9)
_DEPTH_CHANGES = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}


class _ItemTooLargeError(Exception):
    """The current item exceeds `_MAX_SKIPPED_BYTES`."""


class _CountingReader:
    """Counts the bytes read for the current item, to within one chunk."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.item_bytes = stream, 0
        self._unscanned, self._in_string = b"", False

    def read(self, size: int) -> bytes:
        if self.item_bytes > _MAX_SKIPPED_BYTES:
            raise _ItemTooLargeError
        chunk = self._stream.read(size)
        self.item_bytes += len(chunk)
        self._reject_long_numbers(chunk)
        return chunk

    def _reject_long_numbers(self, chunk: bytes) -> None:
        """Raise `OverflowError`. ijson's C code corrupts memory when `int` rejects a number."""
        data = (self._unscanned + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        parts = data.split(b'"')
        if _LONG_NUMBER in b" ".join(parts[self._in_string :: 2]).translate(_DIGITS_TO_ZERO):
            raise OverflowError
        self._in_string ^= len(parts) % 2 == 0
        # A number or an escape sequence may continue in the next chunk.
        self._unscanned = data[-1:].strip(b'"') if self._in_string else parts[-1][-_MAX_DIGITS:]


def read_json_document(stream: IO[bytes], name: str, schema: RowSchema) -> Rows:
    item_number = 1
    try:
        for item in _iter_items(_CountingReader(stream), schema):
            yield f"item {item_number}", item
            item_number += 1
    except _ItemTooLargeError:
        raise CoclickError(
            f"{name}, item {item_number}: {make_size_error().detail}; shorten it"
        ) from None
    except ijson.JSONError as error:
        cause = str(error).splitlines()[0].split("\\n")[0].removeprefix("b'")
        raise CoclickError(f"{name} is not valid JSON at item {item_number}: {cause}") from None
    except ArithmeticError:
        raise CoclickError(f"{name} has a number that is too long: remove it") from None


def _iter_items(stream: _CountingReader, schema: RowSchema) -> Iterator[object]:
    """Yield each top-level value, or each element of a top-level array."""
    depth, item_depth, builder = 0, 0, ijson.ObjectBuilder()
    for event, value in ijson.basic_parse(stream, multiple_values=True, buf_size=_CHUNK_BYTES):
        if not depth:
            item_depth = event == "start_array"
        depth += _DEPTH_CHANGES.get(event, 0)
        if depth < item_depth or (event == "start_array" and depth == item_depth):
            continue
        # One level beyond the depth limit is enough for the parser to reject the item.
        if builder and depth + event.startswith("end") - item_depth <= limits.MAX_NESTING_DEPTH + 1:
            builder.event(event, float(value) if isinstance(value, Decimal) else value)
        if builder and stream.item_bytes > limits.MAX_RECORD_BYTES + _CHUNK_BYTES:
            if complete := _pop_complete_records(builder.value, schema):
                yield from complete
                stream.item_bytes = 0
            else:
                builder = None
        if depth == item_depth:
            yield builder.value if builder else make_size_error()
            builder, stream.item_bytes = ijson.ObjectBuilder(), 0


def _pop_complete_records(page: object, schema: RowSchema) -> list[Any]:
    """Remove and return all but the last record of a partially parsed page, recursively."""
    if not (isinstance(page, dict) and (records := schema.find_nested_records(page))):
        return []
    complete = [record for record in records[:-1] if record is not None]
    del records[:-1]
    return complete + _pop_complete_records(records[-1], schema)
