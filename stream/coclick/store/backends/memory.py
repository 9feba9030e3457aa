"""An in-process `Store`, for the embedded mode."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import count, islice

from coclick.store import entries
from coclick.store.primitives import (
    MAX_FEED_LENGTH,
    SHARD_COUNT,
    VERSION_BYTES,
    FeedEntry,
    Increment,
    MergeEdges,
    Operation,
    Precondition,
    Set,
    SetIfAbsent,
    SetIfGreater,
    SetIfNewer,
    Transaction,
    encode_int,
)

_Tables = defaultdict[str, dict[bytes, bytes]]
_SCAN_PAGE_SIZE = 5000


class MemoryStore:
    def __init__(self) -> None:
        self.shards: list[_Tables] = [defaultdict(dict) for _ in range(SHARD_COUNT)]
        self._feeds: list[deque[FeedEntry]] = [
            deque(maxlen=MAX_FEED_LENGTH) for _ in range(SHARD_COUNT)
        ]
        self._feed_ids = count(1)
        self._lock = threading.Lock()

    def get(self, table: str, fields: Sequence[tuple[int, Sequence[bytes]]]) -> list[list[bytes]]:
        with self._lock:
            tables = (
                (self.shards[shard][table].get, shard_fields) for shard, shard_fields in fields
            )
            return [[get(field, b"") for field in shard_fields] for get, shard_fields in tables]

    def get_all(self, table: str) -> list[dict[bytes, bytes]]:
        with self._lock:
            return [dict(tables[table]) for tables in self.shards]

    def scan(self, shard: int, table: str, cursor: int) -> tuple[int, dict[bytes, bytes]]:
        # Scan backwards, so that a concurrent deletion may repeat a field but cannot skip one.
        with self._lock:
            rows = self.shards[shard][table]
            start = max((cursor or len(rows)) - _SCAN_PAGE_SIZE, 0)
            return start, dict(islice(rows.items(), start, cursor or None))

    def read_feeds(self, since: Sequence[bytes | None]) -> list[list[FeedEntry]]:
        with self._lock:
            return [
                list(feed)[-1:]
                if start_id is None
                else [entry for entry in feed if entry[0] >= start_id]
                for feed, start_id in zip(self._feeds, since, strict=True)
            ]

    def apply(self, transactions: Sequence[Transaction]) -> list[bool]:
        with self._lock:
            return [self._apply(*transaction) for transaction in transactions]

    def get_memory_usage(self) -> list[tuple[int, int]]:
        return []

    def _apply(self, shard: int, operations: Sequence[Operation]) -> bool:
        tables = self.shards[shard]
        for operation in operations:
            current = (tables[operation.table].get(field, b"") for field in operation.fields)
            if isinstance(operation, Precondition) and list(current) != list(operation.values):
                return False
        changed_fields = [
            field
            for operation in operations
            for field, value in zip(operation.fields, operation.values, strict=True)
            if _write_field(tables, operation, field, value)
            and getattr(operation, "emit_change", False)
        ]
        if changed_fields:
            self._feeds[shard].append((b"%020d" % next(self._feed_ids), b"".join(changed_fields)))
        return True


def _write_field(tables: _Tables, operation: Operation, field: bytes, value: bytes) -> bool:
    """Apply `operation` to one field. Return whether the field was written."""
    table = tables[operation.table]
    old_value = table.get(field, b"")
    match operation:
        case MergeEdges(table=name, degree_table=degree_table):
            spill, sketches = tables[f"{name}.spill"], tables[f"{name}.sketches"]
            table[field], new_edge_count = entries.merge_row(
                field, old_value, value, spill, sketches
            )
            if degree_table and new_edge_count:
                tables[degree_table][field] = encode_int(
                    int(tables[degree_table].get(field, 0)) + new_edge_count
                )
        case SetIfAbsent() if not old_value:
            table[field] = value
        case Increment():
            table[field] = encode_int(int(old_value or 0) + int(value))
        case SetIfGreater() if not old_value or int(value) > int(old_value):
            table[field] = value
        case Set() if value:
            table[field] = value
        case Set():
            table.pop(field, None)
        case SetIfNewer() if value[:VERSION_BYTES] > old_value[:VERSION_BYTES]:
            table[field] = value
        case _:
            return False
    return True
