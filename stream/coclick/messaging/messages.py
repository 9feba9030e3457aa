"""The messages of the internal topics: batches in MessagePack, with keys packed as int64."""

from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from coclick.arrays.keys import sort_unique
from coclick.arrays.types import Array, Keys
from coclick.messaging.protocol import Headers, Message, Record

_MAX_VIDEOS_PER_MESSAGE = 50_000
encode_message = msgspec.msgpack.Encoder().encode


def pack_keys(keys: Keys | Sequence[int]) -> bytes:
    return np.asarray(keys, "<i8").tobytes()


def unpack_keys(packed: bytes) -> Keys:
    return np.frombuffer(packed, "<i8")


def unpack_row_deltas(packed: bytes) -> Array:
    return np.frombuffer(packed, "<f4")


def compute_partitions(keys: Keys, partition_count: int) -> Array:
    """Return each video key's partition in the `touched` and `tags` topics.

    The low 8 bits are skipped, because they select the Redis shard.
    """
    return np.asarray((keys >> 8) % partition_count)


class InvalidationCause(IntEnum):
    """Why a video needs retagging, in ascending priority.

    Only `CLICKED` and `EDITED` propagate to the video's neighbours.
    """

    NEIGHBOUR_CLICKED = 0
    NEIGHBOUR_EDITED = 1
    CLICKED = 2
    EDITED = 3


class Invalidation(Struct, tag="touch"):
    """Marks the results of the packed video keys in `videos` as stale."""

    cause: InvalidationCause
    videos: bytes
    # The timestamp of the earliest input that caused it, or 0.
    since: int = 0
    # For `NEIGHBOUR_CLICKED`: the change in the weight of each video's neighbour row, as float32.
    row_deltas: bytes = msgspec.field(default=b"", name="moves")

    def __post_init__(self) -> None:
        if len(self.videos) % 8 or not 0 <= self.since < 2**63:
            raise ValueError(
                "len(videos) must be a multiple of 8 and since in [0, 2**63):"
                f" got {len(self.videos)} and {self.since}"
            )
        if 2 * len(self.row_deltas) not in (0, len(self.videos)):
            raise ValueError("row_deltas must be empty, or hold one float32 for each video")


class FlushRequest(Struct, tag="flush"):
    """Requests a retag for every earlier invalidation, however small the change.

    Its offset is committed when they are all done.
    """


class FullRetagRequest(Struct, tag="sweep"):
    """Requests an exact recomputation of a partition's neighbour `rows`, `tags`, or both.

    Its offset is committed when the pass completes.
    """

    rows: bool
    tags: bool

    def __post_init__(self) -> None:
        if not (self.rows or self.tags):
            raise ValueError("at least one of rows and tags must be true")


class Triplets(Struct, tag="triplets"):
    """Training triplets (context, positive video, negative video), as parallel columns."""

    contexts: bytes
    queries: list[str]
    positives: bytes = msgspec.field(name="better")
    # 0 where the context has no video with fewer clicks.
    negatives: bytes = msgspec.field(name="worse")

    def __post_init__(self) -> None:
        if {len(self.contexts), len(self.positives), len(self.negatives)} != {
            8 * len(self.queries)
        }:
            raise ValueError("contexts, positives and negatives must hold one int64 per query")


class ModelRequest(Struct, tag="rest"):
    """Requests that `learn` finish training and publish a model, then commit this offset."""


decode_retag_message = msgspec.msgpack.Decoder(
    Invalidation | FlushRequest | FullRetagRequest
).decode
decode_training_message = msgspec.msgpack.Decoder(Triplets | ModelRequest).decode


def split_in_half[Items: (bytes, list[Any])](items: Items, width: int = 1) -> list[Items]:
    """Split a list, or bytes holding `width`-byte items, in two. One item is not split."""
    middle = len(items) // width // 2 * width
    return [items[:middle], items[middle:]] if middle else [items]


def split_list(value: bytes) -> list[bytes]:
    return list(map(encode_message, split_in_half(msgspec.msgpack.decode(value))))


def split_triplets(value: bytes) -> list[bytes]:
    message = msgspec.msgpack.decode(value, type=Triplets)
    contexts, positives, negatives = (
        split_in_half(column, 8)
        for column in (message.contexts, message.positives, message.negatives)
    )
    return list(
        map(
            encode_message,
            map(Triplets, contexts, split_in_half(message.queries), positives, negatives),
        )
    )


def _split_invalidation(value: bytes) -> list[bytes]:
    message = msgspec.msgpack.decode(value, type=Invalidation)
    parts = zip_longest(
        split_in_half(message.videos, 8), split_in_half(message.row_deltas, 4), fillvalue=b""
    )
    return [
        encode_message(replace(message, videos=videos, row_deltas=row_deltas))
        for videos, row_deltas in parts
    ]


def build_invalidation_messages(
    topic: str,
    partition_count: int,
    cause: InvalidationCause,
    videos: Keys | Collection[int],
    since: int = 0,
) -> Iterator[Message]:
    keys = sort_unique(videos if isinstance(videos, np.ndarray) else np.fromiter(videos, np.int64))
    for partition, indices in _group_by_message(keys, partition_count):
        invalidation = Invalidation(cause, pack_keys(keys[indices]), since)
        yield Message(
            topic, encode_message(invalidation), partition=partition, split=_split_invalidation
        )


def build_neighbour_invalidation_messages(
    topic: str, partition_count: int, videos: Keys, row_deltas: Array
) -> Iterator[Message]:
    """Yield invalidations for the neighbours of clicked videos, summing `row_deltas` by video."""
    keys, inverse = np.unique(videos, return_inverse=True)
    sums = np.bincount(inverse, row_deltas).astype("<f4")
    for partition, indices in _group_by_message(keys, partition_count):
        invalidation = Invalidation(
            InvalidationCause.NEIGHBOUR_CLICKED,
            pack_keys(keys[indices]),
            row_deltas=sums[indices].tobytes(),
        )
        yield Message(
            topic, encode_message(invalidation), partition=partition, split=_split_invalidation
        )


def _group_by_message(keys: Keys, partition_count: int) -> Iterator[tuple[int, Array]]:
    """Yield `(partition, indices into keys)` for each message to send."""
    key_partitions = compute_partitions(keys, partition_count)
    for partition in sort_unique(key_partitions).tolist():
        indices = np.flatnonzero(key_partitions == partition)
        for start in range(0, len(indices), _MAX_VIDEOS_PER_MESSAGE):
            yield partition, indices[start : start + _MAX_VIDEOS_PER_MESSAGE]


class BackfillHeader(NamedTuple):
    """The header of records written by `coclick send`, which use the canonical field names."""

    # Identical whenever the same rows of the same file are sent. Empty disables deduplication.
    batch_id: bytes = b""
    # The record holds the batch's clicks with timestamps before this one.
    until: int = 2**52
    # When a video or verdict was first sent, or 0. It replaces the record's timestamp.
    sent_at: int = 0

    def to_headers(self) -> Headers:
        headers = [("coclick-backfill", self.until.to_bytes(8) + self.batch_id)]
        return headers + [("coclick-sent-at", self.sent_at.to_bytes(8))] * bool(self.sent_at)

    @classmethod
    def from_headers(cls, headers: Headers) -> BackfillHeader | None:
        for name, value in headers:
            # A collector may forward a visitor's HTTP headers, but those cannot contain a NUL byte.
            if name == "coclick-backfill" and value and len(value) >= 8 and value[0] == 0:
                sent_at = int.from_bytes((dict(headers).get("coclick-sent-at") or b"")[:8])
                return cls(value[8:40], min(int.from_bytes(value[:8]), cls().until), sent_at)
        return None


def get_effective_timestamp(record: Record) -> int:
    """Return the timestamp that orders `record` among edits: for a resent row, its first send."""
    header = BackfillHeader.from_headers(record.headers)
    return min(header.sent_at, record.timestamp) if header and header.sent_at else record.timestamp
