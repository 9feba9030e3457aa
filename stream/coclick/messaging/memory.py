"""An in-memory `Log` for the embedded pipeline. Each consumer group has a single member."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

from coclick.events.records import get_time_ms
from coclick.messaging.protocol import (
    MAX_POLL_BYTES,
    MAX_POLL_RECORDS,
    MAX_RECORD_BYTES,
    Consumer,
    Headers,
    Message,
    OffsetResolver,
    Partition,
    RecordBatch,
    TopicMetadata,
    list_partitions,
)


class _Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass
class _StoredPartition:
    start: int = 0
    records: list[_Record] = field(default_factory=list)

    @property
    def end(self) -> int:
        return self.start + len(self.records)


class MemoryLog:
    """A `Log` whose calls never block. One thread may write while others read."""

    def __init__(self) -> None:
        self._topics: dict[str, TopicMetadata] = {}
        self.partitions: defaultdict[Partition, _StoredPartition] = defaultdict(_StoredPartition)
        self.groups: defaultdict[str, dict[Partition, int]] = defaultdict(dict)
        self._configs: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._active_groups: set[str] = set()
        self._last_timestamp_ms = 0

    def describe_topics(self, topics: Collection[str]) -> dict[str, TopicMetadata]:
        return {name: self._topics[name] for name in topics if name in self._topics}

    def create_topic(self, topic: str, partition_count: int, config: Mapping[str, str]) -> None:
        if topic not in self._topics:
            self._topics[topic] = TopicMetadata(topic, partition_count)
            self._configs[topic] = dict(config)

    def add_partitions(self, topic: str, partition_count: int) -> None:
        self._topics[topic] = TopicMetadata(
            topic, max(partition_count, self._topics[topic].partition_count)
        )

    def get_topic_configs(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        return {name: dict(self._configs[name]) for name in topics}

    def alter_topic_config(self, topic: str, config: Mapping[str, str]) -> None:
        self._configs[topic].update(config)

    def set_config_defaults(self, topic: str, config: Mapping[str, str]) -> None:
        self._configs[topic] = {**config, **self._configs[topic]}

    def get_max_value_bytes(self, topic: str) -> int:
        return MAX_RECORD_BYTES

    def get_start_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return {partition: self.partitions[partition].start for partition in partitions}

    def get_end_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return {partition: self.partitions[partition].end for partition in partitions}

    def get_offset_for_time(self, partition: Partition, timestamp_ms: int) -> int:
        stored = self.partitions[partition]
        return next(
            (record.offset for record in stored.records if record.timestamp >= timestamp_ms),
            stored.end,
        )

    def get_committed_offsets(self, group: str) -> dict[Partition, int]:
        return dict(self.groups[group])

    def get_group_members(self, group: str) -> list[str]:
        return ["embedded"] if group in self._active_groups else []

    def send(self, messages: Sequence[Message]) -> list[int]:
        self._last_timestamp_ms = max(self._last_timestamp_ms, get_time_ms())
        offsets = []
        for topic, value, key, index, headers, _ in messages:
            if index is None:
                index = crc32(key or b"") % self._topics[topic].partition_count
            stored = self.partitions[topic, index]
            offsets.append(stored.end)
            stored.records.append(_Record(stored.end, self._last_timestamp_ms, key, value, headers))
        return offsets

    def delete_records(self, offsets: Mapping[Partition, int]) -> None:
        """Delete the records before `offsets`, as Kafka's retention does."""
        for partition, offset in offsets.items():
            stored = self.partitions[partition]
            self.partitions[partition] = _StoredPartition(
                offset, stored.records[offset - stored.start :]
            )

    def subscribe(
        self, group: str, topics: Collection[str], offset_resolver: OffsetResolver
    ) -> Consumer:
        self._active_groups.add(group)
        return _MemoryConsumer(
            self, list_partitions(self, *topics), offset_resolver, self.groups[group]
        )

    def assign(
        self, partitions: Collection[Partition], offset_resolver: OffsetResolver
    ) -> Consumer:
        return _MemoryConsumer(self, partitions, offset_resolver, {})

    def close(self) -> None:
        pass


class _MemoryConsumer:
    def __init__(
        self,
        log: MemoryLog,
        partitions: Collection[Partition],
        offset_resolver: OffsetResolver,
        committed: dict[Partition, int],
    ) -> None:
        self._log, self._partitions, self._offset_resolver = log, partitions, offset_resolver
        self._committed = committed
        self.positions: dict[Partition, int] = {}
        self.epoch = 1

    def poll(self, timeout: float) -> list[RecordBatch]:
        batches = []
        for partition in self._partitions:
            stored = self._log.partitions[partition]
            if not stored.start <= self.positions.get(partition, -1) <= stored.end:
                self.positions[partition] = self._offset_resolver(partition)
            start, records, remaining_bytes = self.positions[partition], [], MAX_POLL_BYTES
            for record in stored.records[start - stored.start :][:MAX_POLL_RECORDS]:
                records.append(record)
                if (remaining_bytes := remaining_bytes - len(record.value or b"")) <= 0:
                    break
            if records:
                self.positions[partition] += len(records)
                batches.append(RecordBatch(partition, start, start + len(records), records))
        return batches

    def seek(self, partition: Partition, offset: int) -> None:
        self.positions[partition] = offset

    def rewind(self) -> None:
        self.positions.clear()
        self.epoch += 1

    def commit(self, offsets: Mapping[Partition, int]) -> bool:
        self._committed.update(offsets)
        return True

    def close(self) -> None:
        pass
