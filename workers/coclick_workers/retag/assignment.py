"""Retag's state for its assigned partitions, valid until the next rebalance or rewind."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from coclick.arrays.types import Keys
from coclick.catalogue.labels import Label
from coclick.catalogue.videos import Catalogue
from coclick.messaging.messages import compute_partitions
from coclick.messaging.protocol import Consumer, Partition, RecordBatch
from coclick.store.tables import counts
from coclick_workers.retag.backlog import Backlog
from coclick_workers.retag.change_tracker import ChangeTracker
from coclick_workers.retag.correction_tracker import CorrectionTracker
from coclick_workers.retag.full_retag import FullRetagQueue
from coclick_workers.retag.histories import restore_histories
from coclick_workers.retag.published import PublishedResults
from coclick_workers.retag.queue import RetagQueue
from coclick_workers.retag.runner import JobRunner
from coclick_workers.retag.scheduler import FullRetagScheduler
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.loop import run_time_slice
from coclick_workers.runtime.state.live_tagger import LiveTagger

logger = logging.getLogger(__name__)


class Assignment:
    """Safe to discard at any time: the next assignment rereads the uncommitted invalidations."""

    def __init__(
        self, deployment: Deployment, consumer: Consumer, live_tagger: LiveTagger, runner: JobRunner
    ) -> None:
        self._deployment, self._consumer = deployment, consumer
        self._live_tagger, self._runner = live_tagger, runner
        self._epoch = consumer.epoch
        self._change_tracker = ChangeTracker(live_tagger.graph.read_click_weights)
        self._catalogue_changes = live_tagger.catalogue.subscribe()
        get_videos = partial(
            _get_partition_videos, live_tagger.catalogue, consumer, deployment.tag_partition_count
        )
        self._queue = RetagQueue(self._change_tracker, deployment.settings.retag_interval)
        self._full_retags = FullRetagQueue(deployment.store, self._change_tracker, get_videos)
        self.backlog = Backlog(self._queue, self._full_retags)
        self._scheduler = FullRetagScheduler(self._full_retags, deployment.settings.model_interval)
        self._correction_tracker = CorrectionTracker()
        self._committed_offsets: Mapping[Partition, int] = {}
        # The counts of certain and suspected written-back tags last stored for `status`.
        self._write_back_counts: tuple[int, int] | None = None
        # True while an exact full retag is about to start: it needs the latest results and model.
        self._needs_latest = False
        # Before tagging, the published results are checked against the histories and the blocks.
        self._histories_checked = False
        self._pending_check: Iterator[None] | None = None
        # Whether the last `catch_up` found that Redis was rolled back and ingest is replaying.
        self.is_waiting_for_replay = False

    @property
    def is_revoked(self) -> bool:
        return self._epoch != self._consumer.epoch

    @property
    def is_idle(self) -> bool:
        return not (len(self._queue) or self._queue.has_buffered_input or self._full_retags)

    def consume_batches(self, batches: Sequence[RecordBatch], published: PublishedResults) -> None:
        """Add `batches` to the backlog, and enqueue the results that another writer overwrote."""
        for batch in batches:
            self.backlog.add_batch(batch)
            self._scheduler.record_invalidation()
        self._queue.enqueue_urgent(published.poll_overwritten_videos())

    def catch_up(self, published: PublishedResults) -> bool:
        """Advance the catalogue, results and rules for a bounded time. Return True when current."""
        shard_offsets = self._runner.gate.get_offsets_if_caught_up()
        self.is_waiting_for_replay = shard_offsets is None
        if shard_offsets is None:
            self._scheduler.full_retag_needed = True
            self._change_tracker.clear_baseline(self._change_tracker.keys)
            self._histories_checked = False
            self._pending_check = self._write_back_counts = None
            return False
        if self._full_retags.is_exact_pending and not self._needs_latest:
            published.refresh_end_offsets()
        self._needs_latest = self._full_retags.is_exact_pending
        if not (self._live_tagger.replica.catch_up(1) and published.is_caught_up):
            return False
        rules_changed = self._live_tagger.refresh_rules(shard_offsets)
        if rules_changed or not (self._histories_checked or self._pending_check):
            self._pending_check = self._check_published_results(published)
        if not self._pending_check:
            return True
        if not run_time_slice(self._pending_check, 1):
            self._pending_check = None
        # The catalogue replica has not yet read the histories that the check restored.
        return False

    def _check_published_results(self, published: PublishedResults) -> Iterator[None]:
        """Restore lost histories, then enqueue the videos that the blocks affect."""
        if not self._histories_checked:
            for video_keys, histories in published.records.iter_histories():
                restore_histories(self._deployment.store, video_keys, histories)
                yield
            self._histories_checked = True
        for affected in self._runner.block_tracker.iter_affected_videos(published.records):
            self._queue.enqueue_urgent(affected)
            yield

    def process_next_job(self, published: PublishedResults) -> bool:
        """Update the queues, run at most one job and commit. Return whether there was any work."""
        self._refresh_model()
        # A click may carry a title or tags, which change the video regardless of its click weight.
        changed_keys = self._live_tagger.catalogue.keys[self._catalogue_changes.drain()]
        self._change_tracker.clear_baseline(changed_keys)
        self._enqueue_corrected_videos(published)
        self._queue.enqueue_due_videos(lambda keys: published.records.get_offsets(keys) >= 0)
        if not self._deployment.on_demand:
            self._scheduler.schedule_if_due(published.records.result_count)
        is_busy = self._run_next_job(published) or self._queue.is_evaluating
        self._store_write_back_counts()
        self._commit_offsets()
        return is_busy or self._correction_tracker.is_scanning

    def _enqueue_corrected_videos(self, published: PublishedResults) -> None:
        if tagger := self._live_tagger.tagger:
            tracker, vocabulary = self._correction_tracker, tagger.catalogue.vocabulary
            self._scheduler.full_retag_needed |= tracker.update_corrections(tagger)
            self._queue.enqueue_urgent(tracker.scan_next_chunk(published.records, vocabulary))

    def _store_write_back_counts(self) -> None:
        label_counts = self._live_tagger.catalogue.suspect_label_counts
        current = label_counts[Label.WRITTEN_BACK], label_counts[Label.SUSPECTED_WRITE_BACK]
        if current != self._write_back_counts:
            counts.write_write_back_counts(self._deployment.store, *current)
            self._write_back_counts = current

    def _refresh_model(self) -> None:
        live_tagger = self._live_tagger
        is_blocked = self._needs_latest or not live_tagger.tagger
        has_jobs = len(self._queue) or self._full_retags
        timeout = 0.05 if is_blocked or not has_jobs else 0
        is_new_model = live_tagger.refresh_model(self._needs_latest, timeout)
        if is_new_model or not live_tagger.manifest:
            # Deleted text is needed only to find a deleted video's text neighbours. A new model
            # triggers a full retag, and without a model there are no text neighbours.
            live_tagger.catalogue.free_deleted_text()
        if is_new_model and (manifest := live_tagger.manifest):
            logger.info("retag: now using model %s", manifest.id)
            metrics.MODEL_TIMESTAMP.labels("retag").set(manifest.saved)
            self._scheduler.full_retag_needed = True

    def _run_next_job(self, published: PublishedResults) -> bool:
        """Run the backlog's next job. Return False if there is no job or no tagger."""
        tagger = self._live_tagger.tagger
        if tagger and (
            job := self.backlog.pop_job(self._needs_latest and self._live_tagger.has_latest_model())
        ):
            if self._runner.run_job(job, tagger, published, self._change_tracker):
                self._full_retags.save_cursors()
                self._scheduler.record_retags(len(job.video_keys) if job.reasons else 0)
            else:
                self._consumer.rewind()
            return True
        if self._needs_latest and not len(self._live_tagger.catalogue):
            # An empty catalogue never gets a model, but the request must still be committed.
            self.backlog.pop_job(can_start_exact=True)
        return False

    def _commit_offsets(self) -> None:
        offsets = self.backlog.get_commit_offsets()
        if offsets and offsets != self._committed_offsets and not self.is_revoked:
            self._committed_offsets = offsets if self._consumer.commit(offsets) else {}


def _get_partition_videos(
    catalogue: Catalogue,
    consumer: Consumer,
    partition_count: int,
    partitions: Collection[Partition],
) -> dict[int, Keys]:
    """Return the video keys by partition number. Empty `partitions` means all assigned ones."""
    video_partitions = compute_partitions(catalogue.keys, partition_count)
    return {
        number: catalogue.keys[video_partitions == number]
        for _, number in partitions or consumer.positions
    }
