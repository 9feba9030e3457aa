"""The `sent` topic, where `coclick send` logs its batches. It needs no Redis and no worker."""

from collections.abc import Iterator
from itertools import zip_longest

import msgspec

from coclick.messaging.messages import encode_message, split_in_half
from coclick.messaging.protocol import Log, Message, read_to_end
from coclick_workers.config.topics import Topics, build_permanent_message
from coclick_workers.runtime.topics.dead_letters import DeadLetterQueue


class SentFile(msgspec.Struct, frozen=True):
    name: str
    modified: int
    # The hash of all the file's rows.
    digest: bytes
    # The seed of the batch ids.
    seed: bytes = b""
    # Set only by release 0.2.0, when it skipped the rows of earlier files.
    skips_overlap: bool = False


class SendLogEntry(msgspec.Struct, frozen=True):
    """Some batches of one file, or a whole catalogue or verdict file. Logged before it is sent."""

    # None for batches sent by release 0.1.0, which recorded only their ids.
    file: SentFile | None
    # Maps each batch id to the timestamp before which its clicks were sent.
    batches: dict[bytes, int]
    # The concatenated 8-byte hashes of the new rows, in order.
    rows: bytes = b""
    # The id of the file's last batch. Set only in the file's last entry.
    end: bytes = b""
    # Groups the entries of one run, which are void without its `end`. Empty before release 0.3.0.
    attempt: bytes = b""
    # Set only for a catalogue or verdict file: when its last row was first sent.
    sent_at: int = 0

    def __post_init__(self) -> None:
        if len(self.rows) % 8:
            raise ValueError(f"len(rows) must be a multiple of 8: got {len(self.rows)}")

    def to_message(self, topic: str) -> Message:
        return build_permanent_message(topic, encode_message(self))._replace(split=_split_entry)


_decode_entry = msgspec.msgpack.Decoder(SendLogEntry).decode


def _split_entry(value: bytes) -> list[bytes]:
    entry = _decode_entry(value)
    parts = zip_longest(split_in_half(list(entry.batches.items())), split_in_half(entry.rows, 8))
    *leading, last = (
        msgspec.structs.replace(entry, batches=dict(batches or ()), rows=rows or b"", end=b"")
        for batches, rows in parts
    )
    return list(map(encode_message, [*leading, msgspec.structs.replace(last, end=entry.end)]))


def read_send_log(log: Log, topics: Topics) -> Iterator[SendLogEntry]:
    dead_letters = DeadLetterQueue(log, topics.rejects)
    for batch in read_to_end(log, {(topics.sent, 0): 0}):
        yield from (entry for _, entry in dead_letters.decode_records(batch, _decode_entry))
