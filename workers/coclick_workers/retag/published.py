"""The last record of each video on this replica's partitions of the tags topic.

A result is published if it differs from that record. A digest stored elsewhere would not reveal a
stale result that a paused replica wrote after losing the partition, so it would never be corrected.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from coclick.events.records import DAY_MS, get_time_ms
from coclick.messaging.protocol import (
    Consumer,
    Log,
    Message,
    Partition,
    Record,
    RecordBatch,
    resolve_offset,
)
from coclick.tagging.hysteresis import ResultSummary
from coclick_workers.retag.last_records import LastRecord, LastRecords
from coclick_workers.retag.tag_growth import TagGrowthMonitor
from coclick_workers.runtime.topics.results import ResultRecord, get_record_video_key
from coclick_workers.runtime.topics.writer_identity import WriterIdentity


class RecordFingerprint(NamedTuple):
    """Distinguishes a record from another one written at the same offset after data loss."""

    offset: int
    timestamp: int
    key: bytes | None

    @classmethod
    def from_record(cls, record: Record) -> RecordFingerprint:
        return cls(record.offset, record.timestamp, record.key)


class ReaderCheckpoint(NamedTuple):
    """The records read from `partitions`, and the newest record of each non-empty partition."""

    partitions: frozenset[Partition]
    records: LastRecords
    fingerprints: Mapping[Partition, RecordFingerprint]


class PublishedResults:
    """Reads `partitions` of the tags topic into `records`."""

    def __init__(
        self,
        log: Log,
        partitions: Collection[Partition],
        writer: WriterIdentity,
        checkpoint: ReaderCheckpoint | None,
    ) -> None:
        """Resume from `checkpoint` if the topic still has its fingerprinted records."""
        self._log, self.partitions, self._writer = log, frozenset(partitions), writer
        self._topic_metadata = log.describe_topics({topic for topic, _ in partitions})
        if not checkpoint or checkpoint.partitions != self.partitions:
            checkpoint = ReaderCheckpoint(self.partitions, LastRecords(), {})
        self.records = checkpoint.records
        self._unverified_fingerprints = dict(checkpoint.fingerprints)
        self._newest_records: dict[Partition, Record] = {}
        self._consumer: Consumer = log.assign(partitions, self._resolve_start_offset)
        self._end_offsets = log.get_end_offsets(partitions)
        self._is_loaded = False
        self.growth_monitor = TagGrowthMonitor()

    def _resolve_start_offset(self, partition: Partition) -> int:
        fingerprint = self._unverified_fingerprints.get(partition)
        return resolve_offset(self._log, partition, fingerprint.offset if fingerprint else 0)

    @property
    def checkpoint(self) -> ReaderCheckpoint:
        fingerprints = {
            partition: RecordFingerprint.from_record(record)
            for partition, record in self._newest_records.items()
        }
        return ReaderCheckpoint(self.partitions, self.records, fingerprints)

    @property
    def is_caught_up(self) -> bool:
        return self._is_loaded and self._has_reached_end_offsets()

    def _has_reached_end_offsets(self) -> bool:
        return all(
            self._consumer.positions.get(partition, -1) >= end
            for partition, end in self._end_offsets.items()
        )

    def refresh_end_offsets(self) -> None:
        """Make `is_caught_up` false until the topic has been read to its current end offsets."""
        self._end_offsets = self._log.get_end_offsets(self.partitions)

    def poll_overwritten_videos(self) -> list[int]:
        """Poll the topic. Return the keys that another writer has written since the first load."""
        overwritten = []
        for batch in self._consumer.poll(0 if self.is_caught_up else 0.05):
            overwritten += self._apply_batch(batch) if batch.records else []
        if not self._is_loaded and self._has_reached_end_offsets():
            if self._unverified_fingerprints:
                # The checkpoint does not match the topic: reread it from the start.
                self.records, self._unverified_fingerprints = LastRecords(), {}
                self._consumer.rewind()
            else:
                self.growth_monitor = TagGrowthMonitor(self.records.count_videos_by_tag())
                self._is_loaded = True
        return overwritten

    def _apply_batch(self, batch: RecordBatch) -> list[int]:
        """Store the records newer than the known ones. Return their keys, except while loading."""
        self._newest_records[batch.partition] = batch.records[-1]
        fingerprint = RecordFingerprint.from_record(batch.records[0])
        if self._unverified_fingerprints.get(batch.partition) == fingerprint:
            del self._unverified_fingerprints[batch.partition]
        latest = {get_record_video_key(record): record for record in batch.records}
        known_offsets = self.records.get_offsets(np.fromiter(latest, np.int64)).tolist()
        newer = {
            key: record
            for (key, record), offset in zip(latest.items(), known_offsets, strict=True)
            if record.offset > offset
        }
        records = {key: _decode_record(record) for key, record in newer.items()}
        if not self._is_loaded:
            self.records.put(records)
        elif newer:
            self.update_records(records)
            for record in newer.values():
                self._writer.raise_on_older_writer(record)
        return list(newer) if self._is_loaded else []

    def update_records(self, records: Mapping[int, LastRecord]) -> None:
        """Store `records` by video key, and report the replacements to `growth_monitor`."""
        replaced = self.records.get(np.fromiter(records, np.int64))
        self.records.put(records)
        for old, new in zip(replaced, records.values(), strict=True):
            self.growth_monitor.record_replacement(old.result, new.result)

    def republish_on_idle_partitions(self) -> None:
        """Republish the newest record of each partition that has had no write for a day.

        Kafka compacts only closed segments, and closes a segment only on a write. An idle partition
        would otherwise retain old results with an erased search term indefinitely.
        """
        if not self.is_caught_up:
            return
        for (topic, number), record in list(self._newest_records.items()):
            if record.timestamp < get_time_ms() - DAY_MS and WriterIdentity.from_record(record):
                [last_record] = self.records.get(np.array([key := get_record_video_key(record)]))
                if last_record.offset == record.offset:
                    message = Message(topic, record.value, record.key, number, record.headers)
                    [offset] = self._log.send([message])
                    self.records.put({key: last_record._replace(offset=offset)})

    def is_topic_recreated(self) -> bool:
        current = self._log.describe_topics(self._topic_metadata)
        return any(topic.id != self._topic_metadata[name].id for name, topic in current.items())

    def close(self) -> None:
        self._consumer.close()


def _decode_record(record: Record) -> LastRecord:
    decoded = ResultRecord.from_record(record)
    summary = ResultSummary.from_result(result) if (result := decoded.to_result()) else None
    is_hidden = result is not None and not result.visible
    return LastRecord(record.offset, decoded.history, record.value is None, summary, is_hidden)
