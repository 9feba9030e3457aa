"""A Kafka `Consumer` whose positions come from an `OffsetResolver`, also after a rebalance."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import kafka
from kafka import errors
from kafka.structs import OffsetAndMetadata, TopicPartition

from coclick.messaging.kafka.connection import REQUEST_TIMEOUT_MS, Connection
from coclick.messaging.protocol import MAX_POLL_RECORDS, OffsetResolver, Partition, RecordBatch

# A fetch returns as soon as a record arrives. But a fetch waiting on empty partitions blocks
# fetches for the others, so the long wait is used only after `_IDLE_AFTER_SECONDS` without records.
_FETCH_WAIT_MS, _IDLE_FETCH_WAIT_MS, _IDLE_AFTER_SECONDS = 100, 2500, 15
# Small batches cost far more per record. Once a group member polls `_BUSY_RECORD_COUNT` records at
# once, the broker buffers each fetch for `_BUSY_FETCH_WAIT_MS` or up to `_BUSY_FETCH_MIN_BYTES`.
_BUSY_RECORD_COUNT, _BUSY_FETCH_WAIT_MS, _BUSY_FETCH_MIN_BYTES = 500, 300, 2**19


class _RebalanceListener(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    """Counts rebalance events. It runs on the client's I/O thread, where few calls are safe."""

    def __init__(self, client: Any) -> None:
        self._client, self.event_count, self.is_joining = client, 0, False

    def on_partitions_revoked(self, revoked: object) -> None:
        self.event_count, self.is_joining = self.event_count + 1, True
        # kafka-python 3.0.13 drops a rejoin triggered by new metadata if it outlasts the poll,
        # which leaves the member permanently without partitions or heartbeats.
        self._client._coordinator.request_rejoin()

    def on_partitions_assigned(self, assigned: object) -> None:
        self.event_count, self.is_joining = self.event_count + 1, False


class KafkaLogConsumer:
    def __init__(
        self, connection: Connection, group: str | None, offset_resolver: OffsetResolver
    ) -> None:
        self._connection, self._offset_resolver = connection, offset_resolver
        self.positions: dict[Partition, int] = {}
        self.epoch, self._last_progress_time = 1, time.monotonic()
        self._is_group_member, self._is_busy = bool(group), False
        self._action = f"access as the group {group}" if group else "access"
        with connection.translate_errors():
            self.client = connection.create_client(
                kafka.KafkaConsumer,
                client_id=connection.member_id if group else "coclick",
                group_id=group,
                enable_auto_commit=False,
                auto_offset_reset="none",
                isolation_level="read_committed",
                allow_auto_create_topics=False,
                max_poll_records=MAX_POLL_RECORDS,
                fetch_max_wait_ms=_FETCH_WAIT_MS,
                session_timeout_ms=int(connection.group_timeout * 1000),
                heartbeat_interval_ms=int(min(connection.group_timeout * 200, 2000)),
                metrics_enabled=False,
            )
        self.listener, self._handled_event_count = _RebalanceListener(self.client), 0

    def poll(self, timeout: float) -> list[RecordBatch]:
        with self._connection.translate_errors(self._action):
            self._seek_new_partitions()
            self._tune_fetch_config()
            try:
                polled = self.client.poll(timeout_ms=timeout * 1000)
            except errors.NoOffsetForPartitionError:
                polled = {}
            except errors.OffsetOutOfRangeError:
                self.rewind()
                polled = {}
            # Discard records of newly assigned partitions: the client chose their start offset.
            new_partitions = self._seek_new_partitions()
            batches = []
            for partition, start in list(self.positions.items()):
                records = polled.get(partition, ())
                end = self._get_next_offset(partition, records)
                if partition not in new_partitions and end > start:
                    self.positions[partition], self._last_progress_time = end, time.monotonic()
                    batches.append(RecordBatch(partition, start, end, records))
            if self._handled_event_count != self.listener.event_count:
                self.rewind()
                return []
            if batches and self._is_group_member:
                self._is_busy = sum(len(batch.records) for batch in batches) >= _BUSY_RECORD_COUNT
            return batches

    def _tune_fetch_config(self) -> None:
        max_wait_ms, min_bytes = (
            (_BUSY_FETCH_WAIT_MS, _BUSY_FETCH_MIN_BYTES) if self._is_busy else (_FETCH_WAIT_MS, 1)
        )
        if time.monotonic() - self._last_progress_time > _IDLE_AFTER_SECONDS:
            max_wait_ms, min_bytes, self._is_busy = _IDLE_FETCH_WAIT_MS, 1, False
        self.client._fetcher.config.update(fetch_max_wait_ms=max_wait_ms, fetch_min_bytes=min_bytes)

    def _get_next_offset(self, partition: Partition, records: Sequence[Any]) -> int:
        """Return the offset after `records`, or after any skipped aborted records and markers."""
        if records:
            return int(records[-1].offset + 1)
        with suppress(errors.IllegalStateError, KeyError):
            return int(self.client.position(TopicPartition(*partition), timeout_ms=0) or 0)
        return 0

    def _seek_new_partitions(self) -> set[Partition]:
        """Seek each newly assigned partition to its resolved offset. Return those partitions."""
        if self._handled_event_count != self.listener.event_count:
            self._handled_event_count = self.listener.event_count
            self.rewind()
        # The client reports the old assignment until the rejoin completes. A worker that kept
        # processing it would poll with a zero timeout, and each such poll restarts the rejoin.
        assigned = () if self.listener.is_joining else self.client.assignment()
        new_partitions = {tuple(partition) for partition in assigned} - self.positions.keys()
        for partition in sorted(new_partitions):
            self.seek(partition, self._offset_resolver(partition))
        return new_partitions

    def seek(self, partition: Partition, offset: int) -> None:
        # The partition may have just been revoked, which the next poll detects.
        with suppress(ValueError, KeyError):
            self.client.seek(TopicPartition(*partition), int(offset))
            self.positions[partition], self._last_progress_time = offset, time.monotonic()

    def rewind(self) -> None:
        self.positions = {}
        self.epoch += 1

    def commit(self, offsets: Mapping[Partition, int]) -> bool:
        commits = {
            TopicPartition(*partition): OffsetAndMetadata(offset)
            for partition, offset in offsets.items()
        }
        rebalance_errors = (errors.CommitFailedError, errors.RebalanceInProgressError)
        with self._connection.translate_errors(), suppress(*rebalance_errors):
            self.client.commit(commits, timeout_ms=REQUEST_TIMEOUT_MS)
            return True
        return False

    def close(self) -> None:
        self.client.close(autocommit=False, timeout_ms=2000)
