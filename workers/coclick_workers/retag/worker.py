"""The retag step: read invalidations, catch up with the store, retag one batch, commit."""

import math

from coclick.messaging.messages import decode_retag_message
from coclick.messaging.protocol import Partition, RecordBatch, resolve_offset
from coclick.review.precision import compute_editor_precision
from coclick_workers.retag.assignment import Assignment
from coclick_workers.retag.backlog import Backlog
from coclick_workers.retag.published import PublishedResults, ReaderCheckpoint
from coclick_workers.retag.runner import JobRunner
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.loop import IntervalTimer
from coclick_workers.runtime.state.live_tagger import LiveTagger
from coclick_workers.runtime.state.snapshot import SnapshotCache

_SECOND_POLL_TIMEOUT_SECONDS = 0.02


class Retag:
    """Keeps the results on the tags topic up to date for the assigned partitions."""

    name = "retag"

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._log, topics = deployment, deployment.log, deployment.topics
        self._reader_checkpoint: ReaderCheckpoint | None
        self._create_live_tagger(from_snapshot=True)
        self._has_recorded_settings = False
        self._maintenance_timer, self._idle_timer = IntervalTimer(2), IntervalTimer(1)
        # Slow to load, so it is reused after a rebalance that assigns the same partitions.
        self.published: PublishedResults | None = None
        self.consumer = self._log.subscribe(
            topics.get_group_id(self.name), [topics.touched], self._resolve_start_offset
        )
        self._assignment = self._create_assignment()

    @property
    def backlog(self) -> Backlog:
        return self._assignment.backlog

    def step(self, timeout: float) -> bool:
        # Keep no tagger in a local variable. An empty poll leaves a traceback in a reference cycle,
        # which would retain this frame, and so a replaced model, until the next garbage collection.
        batches = self._deployment.dead_letters.filter_invalid(
            self._poll_batches(timeout), decode_retag_message
        )
        if not (published := self._handle_rebalance()):
            return False
        self._assignment.consume_batches(batches, published)
        if not self._has_recorded_settings:
            self._deployment.record_tagging_settings()
            self._has_recorded_settings = True
        # When idle, check the store for a new model or block only once per `_idle_timer` interval.
        if timeout and not batches and self._assignment.is_idle and not self._idle_timer.is_due():
            return False
        if not self._assignment.catch_up(published):
            return bool(batches) or not self._assignment.is_waiting_for_replay
        is_busy = self._assignment.process_next_job(published)
        if self._maintenance_timer.is_due():
            self._save_snapshot(published)
            self._run_maintenance(published)
        if not is_busy and self.live_tagger.replica.needs_compaction:
            self._create_live_tagger(from_snapshot=False)
            self._close_published()
            self.consumer.rewind()
            return True
        return bool(batches or is_busy or self.live_tagger.is_loading_model)

    def _poll_batches(self, timeout: float) -> list[RecordBatch]:
        batches, epoch = self.consumer.poll(timeout), self.consumer.epoch
        if not batches:
            return batches
        # `batches` were prefetched before the last job. Poll again for edits that arrived since.
        newer_batches = self.consumer.poll(_SECOND_POLL_TIMEOUT_SECONDS)
        return batches + newer_batches if epoch == self.consumer.epoch else newer_batches

    def _create_live_tagger(self, from_snapshot: bool) -> None:
        settings, store = self._deployment.settings, self._deployment.store
        self._snapshot_cache = SnapshotCache(self._deployment, self.name)
        snapshot = from_snapshot and self._snapshot_cache.load()
        replica, (indexes, self._reader_checkpoint) = snapshot or (None, ({}, None))
        self.live_tagger = LiveTagger(settings, store, replica=replica, indexes=indexes)
        self._runner = JobRunner(self._deployment, self.live_tagger)

    def _resolve_start_offset(self, partition: Partition) -> int:
        # Expired invalidations are harmless, because every assignment starts with a full retag.
        committed = self._log.get_committed_offsets(self._deployment.topics.get_group_id(self.name))
        return resolve_offset(self._log, partition, committed.get(partition, 0))

    def _create_assignment(self) -> Assignment:
        return Assignment(self._deployment, self.consumer, self.live_tagger, self._runner)

    def _handle_rebalance(self) -> PublishedResults | None:
        """Replace a revoked assignment. Return its published results, or None if it is empty."""
        if self._assignment.is_revoked:
            self._assignment = self._create_assignment()
        tags_topic = self._deployment.topics.tags
        partitions = {(tags_topic, number) for _, number in self.consumer.positions}
        if not partitions:
            if self.published and self._maintenance_timer.is_due():
                self._reset_gauges()
            return None
        if not self.published or self.published.partitions != partitions:
            self._close_published()
            self.published = PublishedResults(
                self._log, partitions, self._deployment.writer_identity, self._reader_checkpoint
            )
            self._reader_checkpoint = None
        return self.published

    def _close_published(self) -> None:
        if self.published:
            self.published.close()
        self.published = None

    def _save_snapshot(self, published: PublishedResults) -> None:
        live, checkpoint = self.live_tagger, published.checkpoint
        if live.tagger and not live.is_loading_model:
            self._snapshot_cache.save_if_due(
                live.replica, (live.indexes, checkpoint), live.manifest, checkpoint.fingerprints
            )

    def _run_maintenance(self, published: PublishedResults) -> None:
        self._deployment.record_tagging_settings()
        published.growth_monitor.report_growth()
        published.republish_on_idle_partitions()
        self._update_gauges(published)
        if published.is_topic_recreated():
            self._close_published()
            self.consumer.rewind()

    def _update_gauges(self, published: PublishedResults) -> None:
        metrics.PUBLISHED_VIDEOS.labels(self.name).set(published.records.result_count)
        metrics.TAGGED_VIDEOS.labels(self.name).set(published.records.tagged_count)
        sample = compute_editor_precision(self.live_tagger.catalogue)
        estimate = math.nan if sample.precision is None else sample.precision
        for bound, value in (("estimate", estimate), ("low", sample.low), ("high", sample.high)):
            metrics.EDITOR_PRECISION.labels(self.name, bound).set(value)
        metrics.SAMPLED_VERDICTS.labels(self.name).set(sample.judged)
        metrics.RETAG_BACKLOG.labels(self.name).set(len(self.backlog.queue))
        metrics.FULL_RETAG_PROGRESS.labels(self.name).set(self.backlog.full_retags.progress)

    def _reset_gauges(self) -> None:
        for gauge in (
            metrics.PUBLISHED_VIDEOS,
            metrics.TAGGED_VIDEOS,
            metrics.RETAG_BACKLOG,
            metrics.TAG_SPREAD,
        ):
            gauge.labels(self.name).set(0)
        # Without partitions the catalogue replica is not updated, so these would go stale.
        metrics.EDITOR_PRECISION.clear()
        metrics.SAMPLED_VERDICTS.clear()
