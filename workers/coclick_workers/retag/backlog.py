"""Retag's pending work in priority order, and the offsets that are safe to commit."""

from collections.abc import Callable, Mapping

from coclick.messaging import messages
from coclick.messaging.messages import FlushRequest, FullRetagRequest
from coclick.messaging.protocol import Partition, RecordBatch
from coclick.tagging.tagger import TAGGING_BATCH_SIZE
from coclick_workers.retag.full_retag import FullRetagQueue
from coclick_workers.retag.jobs import Job
from coclick_workers.retag.queue import RetagQueue

# Under full load, a full retag still gets one turn in this many.
_FULL_RETAG_TURN_PERIOD = 10


class Backlog:
    """Interleaves incremental and full retags.

    An invalidation is covered only by a retag that starts after it was read.
    """

    def __init__(self, queue: RetagQueue, full_retags: FullRetagQueue) -> None:
        self.queue, self.full_retags = queue, full_retags
        self._turn_count, self._defer_edits = 0, False

    def add_batch(self, batch: RecordBatch) -> None:
        for record in batch.records:
            message = messages.decode_retag_message(record.value or b"")
            if isinstance(message, FullRetagRequest):
                self.full_retags.add_request(message, batch.partition, record.offset)
            elif isinstance(message, FlushRequest):
                self.queue.request_flush()
            else:
                self.queue.add_invalidation(message)
        self.queue.set_read_offset(batch.partition, batch.end)

    def pop_job(self, can_start_exact: bool) -> Job | None:
        """Return the next job. It counts as done, so run it before `get_commit_offsets`."""
        queue, full_retags = self.queue, self.full_retags
        if job := queue.pop_urgent_job():
            return job
        can_run_full = bool(full_retags) and (can_start_exact or not full_retags.is_exact_pending)
        if can_run_full and full_retags.covers_invalidations:
            return full_retags.pop_job()
        # Partial edit jobs get only every other turn, or a low edit rate would starve the rest.
        defer_edits, self._defer_edits = self._defer_edits, False
        if not defer_edits and (job := queue.pop_edit_job()):
            self._defer_edits = len(job.video_keys) < TAGGING_BATCH_SIZE
            return job
        self._turn_count += 1
        sources: list[Callable[[], Job | None]] = [queue.pop_click_job]
        if can_run_full:
            sources.append(full_retags.pop_job)
        if self._turn_count % _FULL_RETAG_TURN_PERIOD == 0:
            sources.reverse()
        return next(filter(None, (pop() for pop in [*sources, queue.pop_edit_job])), None)

    def get_commit_offsets(self) -> Mapping[Partition, int]:
        """Return the offsets below which every invalidation and request has been processed."""
        return self.full_retags.cap_commit_offsets(self.queue.get_commit_offsets())
