"""Full retags: passes over all videos that update first the neighbour rows, then the tags."""

import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from coclick.arrays.types import Keys
from coclick.messaging.messages import FullRetagRequest
from coclick.messaging.protocol import Partition
from coclick.store.primitives import Store
from coclick.store.tables import sweeps
from coclick.store.tables.sweeps import FullRetagCursor
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, TAGGING_CHUNK_SIZE
from coclick_workers.retag.change_tracker import ChangeTracker
from coclick_workers.retag.jobs import BACKGROUND_JOB_SIZE, Job

# Returns the video keys by partition number. An empty argument means all assigned partitions.
type PartitionVideosGetter = Callable[[Collection[Partition]], Mapping[int, Keys]]


@dataclass
class _FullRetag:
    request: FullRetagRequest
    # The request's offset on each partition. Empty for a periodic full retag, which covers all
    # assigned partitions and is not exact.
    request_offsets: dict[Partition, int]
    # The remaining jobs; None until it starts.
    jobs: deque[Job] | None = None
    total_job_count: int = 1
    # For a periodic full retag: the starting cursor, by partition number.
    start_cursors: dict[int, FullRetagCursor] = field(default_factory=dict)
    # All of its rows are computed after the invalidations read up to this tick.
    covered_tick: int = 0

    @property
    def is_requested(self) -> bool:
        return bool(self.request_offsets)

    @property
    def covers_invalidations(self) -> bool:
        """Whether it updates both rows and tags, and is repeated if it is interrupted."""
        return self.is_requested and self.request.rows and self.request.tags

    @property
    def job_size(self) -> int:
        if self.covers_invalidations:
            # Incremental jobs wait for it in any case, so its jobs may be long.
            return TAGGING_CHUNK_SIZE
        return TAGGING_BATCH_SIZE if self.is_requested else BACKGROUND_JOB_SIZE


class FullRetagQueue:
    """Splits full retags into jobs.

    A periodic full retag resumes from the stored cursors. A requested one is exact and covers all
    videos of its partitions.
    """

    def __init__(
        self,
        store: Store,
        tracker: ChangeTracker,
        get_videos: PartitionVideosGetter,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._store, self._tracker = store, tracker
        self._get_videos, self._clock = get_videos, clock
        self._queue: deque[_FullRetag] = deque()
        self._unsaved_cursors: dict[int, FullRetagCursor | None] = {}
        self._start_time = 0.0
        # The end time and the duration of the last full retag.
        self.last_run = (clock(), 0.0)
        # Whether the last full retag resumed from stored cursors, and so skipped some videos.
        self.was_resumed = False

    def __bool__(self) -> bool:
        return bool(self._queue)

    def add_request(self, request: FullRetagRequest, partition: Partition, offset: int) -> None:
        """Queue `request`, or merge it into an equal unstarted one. Cancel any periodic retag."""
        self._queue = deque(queued for queued in self._queue if queued.is_requested)
        last = self._queue[-1] if self._queue else None
        if last and last.jobs is None and last.request == request:
            last.request_offsets.setdefault(partition, offset)
        else:
            self._queue.append(_FullRetag(request, {partition: offset}))

    def add_periodic(self) -> None:
        self._queue.append(_FullRetag(FullRetagRequest(rows=True, tags=True), {}))

    @property
    def is_exact_pending(self) -> bool:
        """Whether the next full retag is a requested one that has not started."""
        return bool(self._queue and self._queue[0].is_requested and self._queue[0].jobs is None)

    @property
    def covers_invalidations(self) -> bool:
        return bool(self._queue and self._queue[0].covers_invalidations)

    @property
    def progress(self) -> float:
        """The completed fraction of the current full retag; 1 if there is none."""
        if not self._queue:
            return 1.0
        current = self._queue[0]
        return 1 - len(current.jobs) / current.total_job_count if current.jobs else 0.0

    def pop_job(self) -> Job:
        """Return the current full retag's next job. The queue must not be empty."""
        current = self._queue[0]
        if current.jobs is None:
            current.jobs = self._start_full_retag(current)
        job = current.jobs.popleft()
        keys = job.video_keys
        if job.update_tags:
            self._tracker.clear_invalidations(keys, current.covered_tick, include_due=False)
        job_cursor = FullRetagCursor(job.update_tags, int(keys.max(initial=-1)))
        self._unsaved_cursors = {
            number: max(start_cursor, job_cursor) if current.jobs else None
            for number, start_cursor in current.start_cursors.items()
        }
        if not current.jobs:
            self._queue.popleft()
            self.last_run = self._clock(), self._clock() - self._start_time
        return job

    def _start_full_retag(self, retag: _FullRetag) -> deque[Job]:
        """Set the cursors and the tick of `retag`, and return its row jobs, then its tag jobs."""
        request, is_requested = retag.request, retag.is_requested
        videos, self._start_time = self._get_videos(retag.request_offsets), self._clock()
        stored_cursors = {} if is_requested else sweeps.read_cursors(self._store, videos)
        self.was_resumed = bool(stored_cursors)
        retag.covered_tick = self._tracker.tick if request.rows and not stored_cursors else 0
        cursors = {number: stored_cursors.get(number, FullRetagCursor()) for number in videos}
        retag.start_cursors = {} if is_requested else cursors
        jobs = deque[Job]()
        for is_tag_phase in [False] * request.rows + [True] * request.tags:
            keys = np.concatenate(
                [_filter_remaining(videos[n], cursors[n], is_tag_phase) for n in videos]
            )
            if retag.covers_invalidations and is_tag_phase:
                self._tracker.clear_invalidations(keys, retag.covered_tick, include_due=True)
            # The last phase has a job even without videos, so that the full retag completes.
            if len(keys) or is_tag_phase or not request.tags:
                keys = keys if is_requested else np.sort(keys)
                chunks = np.array_split(keys, len(keys) // retag.job_size + 1)
                exact = is_tag_phase and is_requested
                jobs += (Job(chunk, not is_tag_phase, is_tag_phase, exact) for chunk in chunks)
        retag.total_job_count = len(jobs)
        return jobs

    def save_cursors(self) -> None:
        """Store the progress of a periodic full retag. Call after the last popped job has run."""
        if self._unsaved_cursors:
            sweeps.write_cursors(self._store, self._unsaved_cursors)
            self._unsaved_cursors = {}

    def cap_commit_offsets(self, offsets: Mapping[Partition, int]) -> Mapping[Partition, int]:
        """Return `offsets`, each capped at its partition's oldest unfinished request."""
        capped = dict(offsets)
        for queued in self._queue:
            for partition, request_offset in queued.request_offsets.items():
                if partition in capped:
                    capped[partition] = min(capped[partition], request_offset)
        return capped


def _filter_remaining(keys: Keys, cursor: FullRetagCursor, is_tag_phase: bool) -> Keys:
    """Return the `keys` that `cursor` has not passed in the tag phase, or in the row phase."""
    if is_tag_phase == cursor.in_tag_phase:
        return np.compress(keys > cursor.last_key, keys)
    return keys if is_tag_phase else keys[:0]
