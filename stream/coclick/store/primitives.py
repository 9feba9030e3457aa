"""The store interface: batched reads, and atomic transactions on one shard.

A shard is a set of tables, each a map from bytes to bytes, and one change feed. A missing value
reads as empty. An operation with `emit_change` appends the fields that it writes to the feed.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from coclick.arrays.types import Array, Keys

SHARD_COUNT = 16
VERSION_BYTES, MAX_VERSION_PART = 24, 2**48 - 1
MAX_FEED_LENGTH = 10_000


class Precondition(NamedTuple):
    """Abort the transaction unless `fields` have `values`."""

    table: str
    fields: Sequence[bytes]
    values: Sequence[bytes]


class Increment(NamedTuple):
    """Add decimal integers. Not idempotent, so always guarded by a `Precondition`."""

    table: str
    fields: Sequence[bytes]
    values: Sequence[bytes]


class SetIfGreater(NamedTuple):
    """Keep the greater value. Values are decimal integers below 2⁵³."""

    table: str
    fields: Sequence[bytes]
    values: Sequence[bytes]


class Set(NamedTuple):
    """Overwrite; an empty value deletes. Use it under a `Precondition`, or for derived data."""

    table: str
    fields: Sequence[bytes]
    values: Sequence[bytes]
    emit_change: bool = False


class SetIfAbsent(NamedTuple):
    """Write only the fields that are missing."""

    table: str
    fields: Sequence[bytes]
    values: Sequence[bytes]
    emit_change: bool = False


class SetIfNewer(NamedTuple):
    """Keep the value with the greater version. Each value starts with `encode_version(...)`."""

    table: str
    fields: Sequence[bytes]
    values: Sequence[bytes]
    emit_change: bool = False


class MergeEdges(NamedTuple):
    """Merge new clicks into nodes' edge rows, as specified in `entries.py`.

    Each value is concatenated entries, sorted by peer. `degree_table` counts each node's edges.
    """

    table: str
    fields: Sequence[bytes]
    values: Sequence[bytes]
    degree_table: str = ""


Operation = Precondition | Increment | SetIfGreater | Set | SetIfAbsent | SetIfNewer | MergeEdges
Transaction = tuple[int, Sequence[Operation]]
# A feed entry's id, and the changed 8-byte fields, concatenated.
FeedEntry = tuple[bytes, bytes]


class Store(Protocol):
    """Any method may raise `UnavailableError`, after which a write may or may not be applied."""

    def get(self, table: str, fields: Sequence[tuple[int, Sequence[bytes]]]) -> list[list[bytes]]:
        """Return the values for each `(shard, fields)` pair. The read is not atomic."""

    def get_all(self, table: str) -> list[dict[bytes, bytes]]:
        """Return every shard's whole table. Only for small tables."""

    def scan(self, shard: int, table: str, cursor: int) -> tuple[int, dict[bytes, bytes]]:
        """Return the next cursor and a page. A scan starts and ends with cursor 0."""

    def read_feeds(self, since: Sequence[bytes | None]) -> list[list[FeedEntry]]:
        """Return a page of each shard's feed from its id in `since`; for None, its last entry."""

    def apply(self, transactions: Sequence[Transaction]) -> list[bool]:
        """Return, for each transaction, whether its preconditions held and it was applied."""

    def get_memory_usage(self) -> list[tuple[int, int]]:
        """Return `(used, limit)` in bytes for each server that reports it. 0 means no limit."""


def encode_version(*parts: int) -> bytes:
    """Encode up to four integers below 2⁴⁸, so that the bytes compare as the tuple does."""
    return b"".join(part.to_bytes(6) for part in parts).ljust(VERSION_BYTES, b"\0")


def encode_int(value: int) -> bytes:
    return b"%d" % value


def keys_to_fields(keys: Keys | Sequence[int]) -> list[bytes]:
    fields: list[bytes] = np.ascontiguousarray(keys, "<i8").view("V8").tolist()
    return fields


def fields_to_keys(fields: Sequence[bytes]) -> Keys:
    return np.frombuffer(b"".join(fields), "<i8")


def group_by_shard(keys: Keys) -> Iterator[tuple[int, Array]]:
    """Yield each shard that owns some of `keys`, with the indices of those keys."""
    shards = (keys % SHARD_COUNT).astype(np.uint8)
    order = np.argsort(shards, kind="stable")
    ends = np.cumsum(np.bincount(shards, minlength=SHARD_COUNT)).tolist()
    for shard, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if end > start:
            yield shard, order[start:end]


def fetch_values(store: Store, table: str, keys: Keys) -> list[bytes]:
    """Return the value of each key, read from the shard that owns it."""
    if not (groups := list(group_by_shard(keys))):
        return []
    replies = store.get(
        table, [(shard, keys_to_fields(keys[indices])) for shard, indices in groups]
    )
    values = np.empty(len(keys), object)
    for (_, indices), reply in zip(groups, replies, strict=True):
        values[indices] = np.fromiter(reply, object, len(reply))
    value_list: list[bytes] = values.tolist()
    return value_list


def scan_pages(store: Store, shard: int, table: str) -> Iterator[dict[bytes, bytes]]:
    cursor, page = store.scan(shard, table, 0)
    yield page
    while cursor:
        cursor, page = store.scan(shard, table, cursor)
        yield page


class WriteBatch:
    """Accumulates one transaction per shard."""

    def __init__(self) -> None:
        self.shards: list[list[Operation]] = [[] for _ in range(SHARD_COUNT)]

    def add_by_shard(
        self, template: Operation, keys: Keys | Sequence[int], values: Sequence[bytes]
    ) -> None:
        """Add a copy of `template` to each shard, with its share of `keys` and `values`."""
        keys = np.asarray(keys, np.int64)
        for shard, indices in group_by_shard(keys):
            shard_values = [values[index] for index in indices.tolist()]
            self.shards[shard].append(
                template._replace(fields=keys_to_fields(keys[indices]), values=shard_values)
            )

    def apply(self, store: Store) -> bool:
        """Return whether every shard's transaction was applied. Each is atomic by itself."""
        transactions = [(shard, ops) for shard, ops in enumerate(self.shards) if ops]
        return all(store.apply(transactions))
