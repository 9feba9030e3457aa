"""Clicks and searches that arrive as separate events, stored until they are joined or expire.

Each side is written before the other is read, so whichever arrives second finds the first.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from coclick.arrays.types import Array, Keys
from coclick.store import entries
from coclick.store.primitives import (
    SHARD_COUNT,
    VERSION_BYTES,
    MergeEdges,
    SetIfGreater,
    SetIfNewer,
    Store,
    WriteBatch,
    encode_int,
    encode_version,
    fetch_values,
    keys_to_fields,
)

# Clicks by query id, stored as edges from the id to the video.
PENDING_CLICKS = MergeEdges("waiting", (), ())
SEARCHES = "searches"
# The day of each video's last pending click. The video is not freed while that click may join.
PENDING_VIDEOS = "awaited"
RETENTION_DAYS = 2


class StoredSearch(msgspec.Struct, array_like=True):
    context: int
    text: str
    day: int
    # The half of `day` (0 or 1), and the span of the search's clicks.
    half: int = 0
    span: int = 0


_Key = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class JoinedClick(NamedTuple):
    """Sent on a topic. The bounds reject records from other producers."""

    context: _Key
    text: str
    video: _Key
    visitor: _Key
    day: Annotated[int, msgspec.Meta(gt=-(2**24), lt=2**24)]
    half: Annotated[int, msgspec.Meta(ge=0, le=1)] = 0
    span: Annotated[int, msgspec.Meta(ge=0, le=entries.LONG_SPAN)] = 0


def put_queries(writes: WriteBatch, searches: Sequence[tuple[int, StoredSearch, int]]) -> None:
    """Store `(query id, search, day)` triples. Expiry is counted from that event-time day."""
    values = [
        encode_version(day, search.context >> 16) + msgspec.msgpack.encode(search)
        for _, search, day in searches
    ]
    writes.add_by_shard(
        SetIfNewer(SEARCHES, (), ()), [query_id for query_id, _, _ in searches], values
    )


def put_pending_videos(writes: WriteBatch, videos: Keys, days: Array) -> None:
    writes.add_by_shard(
        SetIfGreater(PENDING_VIDEOS, (), ()), videos, list(map(encode_int, days.tolist()))
    )


def unpack_query(value: bytes) -> tuple[int, StoredSearch]:
    """Return the day on which the search was stored, and the search."""
    return int.from_bytes(value[:6]), msgspec.msgpack.decode(
        value[VERSION_BYTES:], type=StoredSearch
    )


def join_clicks(store: Store, ids: Keys) -> Iterator[JoinedClick]:
    """Yield the pending clicks of each query id in `ids` whose search is stored."""
    values = zip(ids.tolist(), fetch_values(store, SEARCHES, ids), strict=True)
    queries = {query_id: unpack_query(value)[1] for query_id, value in values if value}
    rows = fetch_values(store, PENDING_CLICKS.table, np.fromiter(queries, np.int64))
    clicks = [
        (query_id, entry)
        for query_id, row in zip(queries, rows, strict=True)
        for entry in entries.unpack_row(row)
    ]
    sketch_requests = [
        (query_id % SHARD_COUNT, [b"".join(keys_to_fields([query_id, entry.peer]))])
        for query_id, entry in clicks
        if entry.has_sketch
    ]
    sketches = chain.from_iterable(store.get(f"{PENDING_CLICKS.table}.sketches", sketch_requests))
    for query_id, entry in clicks:
        query = queries[query_id]
        for visitor in entry.get_visitors(next(sketches) if entry.has_sketch else b""):
            time_fields = query.day, query.half, query.span
            yield JoinedClick(query.context, query.text, entry.peer, visitor, *time_fields)
