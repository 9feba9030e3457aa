"""The interface of a partitioned message log. Every method may raise `UnavailableError`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from coclick.errors import UnavailableError

# A topic and a partition number.
Partition = tuple[str, int]
Headers = Sequence[tuple[str, bytes]]
# Returns the offset to read from. Called whenever a consumer has no valid position in a partition.
OffsetResolver = Callable[[Partition], int]

# Limits of one poll, per partition. The byte limit is approximate.
MAX_POLL_RECORDS, MAX_POLL_BYTES = 20_000, 2**20
# The largest produce request. Kafka's default limit is 1 MiB, and Event Hubs' is slightly lower.
MAX_RECORD_BYTES = 1_045_000


class Message(NamedTuple):
    topic: str
    value: bytes | None
    key: bytes | None = None
    # If None, the key's hash selects the partition; without a key, any partition is used.
    partition: int | None = None
    headers: Headers = ()
    # Splits a value that exceeds the topic's size limit into smaller values.
    split: Callable[[bytes], list[bytes]] | None = None


class Record(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class RecordBatch(NamedTuple):
    """The records with offsets in [`start`, `end`). Offsets have gaps, so it may be empty."""

    partition: Partition
    start: int
    end: int
    records: Sequence[Record]


class TopicMetadata(NamedTuple):
    # Empty if the broker does not assign topic ids.
    id: str
    partition_count: int


class Consumer(Protocol):
    """A reader of a set of partitions. Not thread-safe."""

    # The next offset to read in each assigned partition.
    positions: dict[Partition, int]
    # Incremented on every rewind, and whenever the assignment may have changed.
    epoch: int

    def poll(self, timeout: float) -> list[RecordBatch]:
        """Return the next batches, blocking for up to `timeout` seconds if there are none."""

    def seek(self, partition: Partition, offset: int) -> None: ...

    def rewind(self) -> None:
        """Clear `positions`, so that the next poll calls the `OffsetResolver` again."""

    def commit(self, offsets: Mapping[Partition, int]) -> bool:
        """Commit `offsets`. Return False if a rebalance has invalidated the assignment."""

    def close(self) -> None: ...


class Log(Protocol):
    def describe_topics(self, topics: Collection[str]) -> dict[str, TopicMetadata]:
        """Return the metadata of `topics`, omitting those that do not exist."""

    def create_topic(self, topic: str, partition_count: int, config: Mapping[str, str]) -> None:
        """Create `topic`, unless it exists."""

    def add_partitions(self, topic: str, partition_count: int) -> None:
        """Increase the number of partitions to `partition_count`, if it is lower."""

    def get_topic_configs(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        """Return each topic's config, with defaults. It is empty if ACLs hide the topic."""

    def alter_topic_config(self, topic: str, config: Mapping[str, str]) -> None: ...

    def set_config_defaults(self, topic: str, config: Mapping[str, str]) -> None:
        """Set the entries of `config` that have no topic-level override yet."""

    def get_max_value_bytes(self, topic: str) -> int:
        """Return the largest value size that is guaranteed to fit in a record of `topic`."""

    def get_start_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]: ...

    def get_end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Return the last stable offsets, which do not advance past an open transaction."""

    def get_offset_for_time(self, partition: Partition, timestamp_ms: int) -> int:
        """Return the first offset with a timestamp >= `timestamp_ms`, or the end offset."""

    def get_committed_offsets(self, group: str) -> dict[Partition, int]: ...

    def get_group_members(self, group: str) -> list[str]:
        """Return the client ids of the members of `group`."""

    def send(self, messages: Sequence[Message]) -> list[int]:
        """Block until all `messages` are stored, and return their offsets.

        If it raises, some of them may have been stored.
        """

    def subscribe(
        self, group: str, topics: Collection[str], offset_resolver: OffsetResolver
    ) -> Consumer:
        """Return a consumer that joins `group`, which assigns it partitions of `topics`."""

    def assign(
        self, partitions: Collection[Partition], offset_resolver: OffsetResolver
    ) -> Consumer:
        """Return a consumer of `partitions` that belongs to no group."""

    def close(self) -> None: ...


def list_partitions(log: Log, *topics: str) -> list[Partition]:
    metadata = log.describe_topics(topics)
    return [(name, index) for name in metadata for index in range(metadata[name].partition_count)]


def resolve_offset(log: Log, partition: Partition, offset: int) -> int:
    """Return `offset` if it is in the partition's range, otherwise the start offset.

    Use it only for topics on which skipping expired records is acceptable.
    """
    start = log.get_start_offsets([partition])[partition]
    end = log.get_end_offsets([partition])[partition]
    return offset if start <= offset <= end else start


def read_to_end(log: Log, offsets: Mapping[Partition, int]) -> Iterator[RecordBatch]:
    """Yield the batches from `offsets` up to each partition's current end offset."""
    end_offsets = log.get_end_offsets(offsets)
    positions = {
        partition: offset if offset <= end_offsets[partition] else 0
        for partition, offset in offsets.items()
    }
    if not (
        unread := [
            partition for partition in offsets if positions[partition] < end_offsets[partition]
        ]
    ):
        return
    consumer = log.assign(
        unread, lambda partition: resolve_offset(log, partition, positions[partition])
    )
    try:
        empty_polls = 0
        while any(
            consumer.positions.get(partition, -1) < end_offsets[partition] for partition in unread
        ):
            batches = consumer.poll(0.1)
            if (empty_polls := 0 if batches else empty_polls + 1) > 300:
                raise UnavailableError("timed out reading from Kafka: no records arrived for 30 s")
            for batch in batches:
                positions[batch.partition] = batch.end
                yield batch
    finally:
        consumer.close()
