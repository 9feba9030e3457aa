"""Encode events as batched messages for the input topics."""

from collections.abc import Collection, Container, Iterable, Iterator
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128

from coclick.events.records import Event, Verdict, Video
from coclick.messaging.messages import BackfillHeader, encode_message, split_in_half
from coclick.messaging.protocol import MAX_RECORD_BYTES, Log, Message
from coclick_workers.config.topics import Topics

# These limits determine batch ids. Changing one would count previously sent files again.
_MAX_BATCH_EVENTS, _TARGET_BATCH_BYTES = 1000, 200_000
_MAX_GROUP_BYTES, _MESSAGE_OVERHEAD_BYTES = 2**20, 100
# The events of one file. A batch never spans two sources.
EventSource = Iterable[Event]


class FileBatch(NamedTuple):
    # A hash of the rows of one send, up to the batch's end. Ingest counts each id once.
    id: bytes
    rows: list[bytes]


def find_prefix_lengths(rows: Iterable[bytes], digests: Collection[bytes]) -> dict[bytes, int]:
    """Map each of `digests` that hashes a prefix of `rows` to its row count, shortest first."""
    running_hash, lengths = xxh3_128(), {}
    for row_count, row in enumerate(rows if digests else (), 1):
        running_hash.update(row)
        if (digest := running_hash.digest()) in digests:
            lengths[digest] = row_count
    return lengths


def split_into_batches(
    rows: Iterable[bytes],
    seed: bytes = b"",
    known_ids: Container[bytes] = (),
    max_batch_bytes: int = MAX_RECORD_BYTES,
) -> Iterator[FileBatch]:
    """Split `rows` into batches whose ids are running hashes initialized with `seed`.

    A batch also ends where its id is in `known_ids`, so logged batches are reproduced under any
    size limit. New batches are split to fit `max_batch_bytes`. Known batches are not, because their
    parts would have new ids and be counted again.
    """
    digest, batch, ids, size = xxh3_128(seed), [], [], 0
    for row in rows:
        digest.update(row)
        batch.append(row)
        ids.append(digest.digest())
        size += len(row)
        if len(batch) == _MAX_BATCH_EVENTS or size >= _TARGET_BATCH_BYTES or ids[-1] in known_ids:
            yield from (
                [FileBatch(ids[-1], batch)]
                if ids[-1] in known_ids
                else _split_oversized_batch(batch, ids, max_batch_bytes)
            )
            batch, ids, size = [], [], 0
    if batch:
        yield from _split_oversized_batch(batch, ids, max_batch_bytes)


def _split_oversized_batch(
    rows: list[bytes], ids: list[bytes], max_bytes: int
) -> Iterator[FileBatch]:
    """Halve `rows` until each part fits `max_bytes`. `ids[i]` is the running hash at row i."""
    if len(rows) == 1 or sum(map(len, rows)) <= max_bytes:
        yield FileBatch(ids[-1], rows)
        return
    for half_rows, half_ids in zip(split_in_half(rows), split_in_half(ids), strict=True):
        yield from _split_oversized_batch(half_rows, half_ids, max_bytes)


def build_click_message(topics: Topics, rows: Iterable[bytes], header: BackfillHeader) -> Message:
    value = encode_message(list(map(msgspec.Raw, rows)))
    return Message(topics.clicks[0], value, header.batch_id or None, None, header.to_headers())


def build_video_message(topics: Topics, event: Video | Verdict, sent_at: int = 0) -> Message:
    topic, key = topics.videos, event.video
    if isinstance(event, Verdict):
        # Keyed by (video, tag), so that compaction retains the video's verdicts on other tags.
        topic, key = topics.verdicts, f"{event.video}\t{event.tag}"
    headers = BackfillHeader(sent_at=sent_at).to_headers()
    return Message(topic, encode_message(event), key.encode(), None, headers)


def build_messages(source: EventSource, topics: Topics) -> Iterator[Message]:
    """Yield messages without batch ids, so ingest counts every row without deduplication."""
    rows, size = [], 0
    for event in source:
        if isinstance(event, Video | Verdict):
            yield build_video_message(topics, event)
            continue
        rows.append(encode_message(event))
        if len(rows) == _MAX_BATCH_EVENTS or (size := size + len(rows[-1])) >= _TARGET_BATCH_BYTES:
            yield build_click_message(topics, rows, BackfillHeader())
            rows, size = [], 0
    if rows:
        yield build_click_message(topics, rows, BackfillHeader())


def send_events(log: Log, topics: Topics, source: EventSource) -> None:
    """Send the events of `source`, and block until the log has acknowledged all of them."""
    send_messages(log, build_messages(source, topics))


def send_messages(log: Log, messages: Iterable[Message]) -> None:
    for group in filter(None, group_messages(messages)):
        log.send(group)


def group_messages(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Yield groups of about `_MAX_GROUP_BYTES`, to bound memory use while sending."""
    group, remaining_bytes = [], _MAX_GROUP_BYTES
    for message in messages:
        group.append(message)
        if (
            remaining_bytes := remaining_bytes - len(message.value or b"") - _MESSAGE_OVERHEAD_BYTES
        ) < 0:
            yield group
            group, remaining_bytes = [], _MAX_GROUP_BYTES
    yield group
