"""Reading of published results from the tags topic."""

from collections.abc import Iterator

from msgspec import Struct

from coclick.events.identity import hash_video_id
from coclick.events.records import InvalidEventError, Result
from coclick.formats.writers.results import decode_result
from coclick.messaging.protocol import Log, Record, list_partitions, read_to_end

# Holds the video's suggestion history, so that the history survives the loss of Redis.
HISTORY_HEADER = "coclick-suggested"


class ResultRecord(Struct, frozen=True, gc=False):
    """A record of the tags topic, with its value still encoded."""

    offset: int
    # None for a tombstone.
    value: bytes | None
    history: bytes

    @classmethod
    def from_record(cls, record: Record) -> ResultRecord:
        return cls(record.offset, record.value, dict(record.headers).get(HISTORY_HEADER) or b"")

    def to_result(self) -> Result | None:
        """Decode the value. Return None for a tombstone or a foreign record."""
        try:
            return decode_result(self.value) if self.value else None
        except InvalidEventError:
            return None


def get_record_video_key(record: Record) -> int:
    return hash_video_id((record.key or b"").decode(errors="replace"))


def read_latest_results(log: Log, topic: str) -> Iterator[Result]:
    """Return each video's latest result, sorted by video id."""
    partitions = list_partitions(log, topic)
    latest = {
        record.key or b"": ResultRecord(record.offset, record.value, b"")
        for batch in read_to_end(log, dict.fromkeys(partitions, 0))
        for record in batch.records
    }
    # UTF-8 byte order equals code point order.
    return filter(None, (latest[video].to_result() for video in sorted(latest)))
