"""The ingest step: poll, write to the store, produce the output, mark it done, commit."""

from collections.abc import Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from coclick.messaging.protocol import Message, Partition
from coclick.store.tables.progress import ShardOffsets
from coclick_workers.ingest.circuit_breaker import TopicCircuitBreaker
from coclick_workers.ingest.decoded_batch import DecodedBatch
from coclick_workers.ingest.decoder import BatchDecoder
from coclick_workers.ingest.key_cache import RegisteredVideoCache
from coclick_workers.ingest.offsets import InputOffsets
from coclick_workers.ingest.outputs import OutputBuilder
from coclick_workers.ingest.transaction import BatchTransaction
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.loop import IntervalTimer, submit_to_daemon_thread

_PREFETCH_INTERVAL_SECONDS = 0.1


class _PollResult(NamedTuple):
    epoch: int
    positions: dict[Partition, int]
    batch: DecodedBatch


class Ingest:
    """Consumes the input topics. All in-memory state can be reread, so a crash loses nothing."""

    name = "ingest"

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._store, topics = deployment, deployment.store, deployment.topics
        self._input_offsets = InputOffsets(deployment)
        self._input_offsets.resolve_start_time()
        self._decoder = BatchDecoder(deployment)
        self._output_builder = OutputBuilder(deployment)
        self._breaker = TopicCircuitBreaker(deployment.problems)
        self._registered_videos = RegisteredVideoCache()
        self._maintenance_timer = IntervalTimer(1)
        self._committed_offsets: dict[Partition, int] = {}
        self._epoch = 0
        self._prefetched: _PollResult | None = None
        self.consumer = deployment.log.subscribe(
            topics.get_group_id(self.name), topics.inputs, self._input_offsets.resolve_start_offset
        )

    def step(self, timeout: float) -> bool:
        polled, self._prefetched = self._prefetched, None
        if not polled or polled.epoch != self.consumer.epoch:
            polled = self._poll_batch(timeout)
        epoch, positions, batch = polled
        record_batches = batch.record_batches
        # After an epoch change the store may have restarted empty, without the rules.
        needs_maintenance = self._maintenance_timer.is_due() or self._epoch != epoch
        if not (record_batches or needs_maintenance):
            return False
        if needs_maintenance:
            self._run_maintenance()
        shard_offsets = ShardOffsets(self._store)
        self._input_offsets.validate_topic_ids(shard_offsets, self._deployment.topics.inputs)
        batch_starts = {records.partition: records.start for records in reversed(record_batches)}
        if not self._is_store_caught_up(shard_offsets, positions | batch_starts):
            return self._rewind_consumer()
        previously_paused = set(self._breaker.paused_topics)
        if excluded := self._breaker.update_paused_topics(batch):
            if previously_paused - self._breaker.paused_topics:
                return self._rewind_consumer()
            batch = self._decoder.decode(
                [records for records in record_batches if records.partition[0] not in excluded]
            )
        if batch.record_batches and not self._process_batch(batch, shard_offsets):
            return self._rewind_consumer()
        if epoch == self.consumer.epoch:
            self._commit_offsets(positions)
        return bool(record_batches)

    def _poll_batch(self, timeout: float, previous: _PollResult | None = None) -> _PollResult:
        """Poll and decode, appending to the batch of `previous` if the epoch is unchanged."""
        record_batches, epoch = self.consumer.poll(timeout), self.consumer.epoch
        append_to = previous.batch if previous and previous.epoch == epoch else None
        positions = dict(self.consumer.positions)
        return _PollResult(epoch, positions, self._decoder.decode(record_batches, append_to))

    def _prefetch_until_done(self, store_write: Future[Any]) -> None:
        """Decode incoming records into the next batch until it is full or `store_write` is done."""
        polled = self._poll_batch(0)
        while not (polled.batch.is_full or store_write.done()):
            wait([store_write], _PREFETCH_INTERVAL_SECONDS)
            polled = self._poll_batch(0, polled)
        self._prefetched = polled if polled.batch.record_batches else None

    def _is_store_caught_up(
        self, shard_offsets: ShardOffsets, start_offsets: Mapping[Partition, int]
    ) -> bool:
        """Return whether every shard has the current rules and all input before `start_offsets`."""
        revision = self._deployment.control.rules.revision
        return shard_offsets.get_rules_revisions() == {revision} and all(
            shard_offsets.get_resume_offset(partition) >= start
            for partition, start in start_offsets.items()
            if partition[0] not in self._breaker.paused_topics
        )

    def _rewind_consumer(self) -> bool:
        """Rewind to the stored offsets. Return True, the result of a step with work left."""
        metrics.REPLAYS.inc()
        self.consumer.rewind()
        return True

    def _process_batch(self, batch: DecodedBatch, shard_offsets: ShardOffsets) -> bool:
        """Store `batch` and produce its output. Return False if a shard's precondition failed."""
        rules = self._deployment.control.rules
        self._registered_videos.clear_if_stale(shard_offsets.get_deletion_epochs())
        transaction = BatchTransaction(
            batch, self._store, shard_offsets, rules, self._registered_videos
        )

        def apply_transaction() -> list[Message] | None:
            if not transaction.writes.apply(self._store):
                return None
            return list(self._output_builder.build_messages(batch, transaction))

        self._prefetch_until_done(store_write := submit_to_daemon_thread(apply_transaction))
        if (messages := store_write.result()) is None:
            return False
        self._registered_videos.add(transaction.registered_video_keys)
        self._record_event_metrics(batch, transaction)
        self._deployment.log.send(messages)
        return shard_offsets.mark_done(batch.end_offsets)

    def _commit_offsets(self, positions: Mapping[Partition, int]) -> None:
        """Commit the `positions` that have advanced, except on paused topics.

        Commits never decrease: the other workers detect a replay by commits ahead of the store.
        """
        advanced = {
            partition: offset
            for partition, offset in positions.items()
            if partition[0] not in self._breaker.paused_topics
            and offset > self._committed_offsets.get(partition, -1)
        }
        if advanced and self.consumer.commit(advanced):
            self._committed_offsets |= advanced

    def _run_maintenance(self) -> None:
        """Validate the store, sync the rules, reset caches on a new epoch, and report memory."""
        deployment = self._deployment
        deployment.open_state()
        deployment.control.sync_rules()
        if self._epoch != self.consumer.epoch:
            self._epoch, self._registered_videos = self.consumer.epoch, RegisteredVideoCache()
            self._output_builder = OutputBuilder(deployment)
            self._committed_offsets = self._fetch_committed_offsets()
        if usage := self._store.get_memory_usage():
            max_ratio = max(used / limit if limit else 0 for used, limit in usage)
            metrics.REDIS_MEMORY_USED_BYTES.labels(self.name).set(sum(used for used, _ in usage))
            metrics.REDIS_MEMORY_USED_RATIO.labels(self.name).set(max_ratio)

    def _fetch_committed_offsets(self) -> dict[Partition, int]:
        """Return the assigned partitions' committed offsets, except those past the end offset."""
        log = self._deployment.log
        committed = log.get_committed_offsets(self._deployment.topics.get_group_id(self.name))
        assigned = {p: committed[p] for p in self.consumer.positions if p in committed}
        end_offsets = log.get_end_offsets(assigned)
        return {p: offset for p, offset in assigned.items() if offset <= end_offsets[p]}

    def _record_event_metrics(self, batch: DecodedBatch, transaction: BatchTransaction) -> None:
        outdated_count = transaction.outdated_edit_count
        metrics.EVENTS.labels("click", "accepted", "").inc(transaction.accepted_click_count)
        metrics.EVENTS.labels("click", "passed_over", "").inc(transaction.skipped_count)
        metrics.EVENTS.labels("video", "accepted", "").inc(len(batch.edits) - outdated_count)
        metrics.EVENTS.labels("video", "outdated", "").inc(outdated_count)
        metrics.EVENTS.labels("search", "accepted", "").inc(len(batch.searches))
        metrics.EVENTS.labels("verdict", "accepted", "").inc(len(batch.verdicts))
        for reject in transaction.new_rejects:
            kind = self._deployment.topics.get_event_kind(reject.topic).removesuffix("s")
            metrics.EVENTS.labels(kind, "rejected", reject.reason).inc()
