"""The priority queue of invalidated videos, and the offsets that it allows to commit."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

import numpy as np

from coclick.arrays.keys import sort_unique
from coclick.arrays.types import Array, Keys, Slots
from coclick.messaging import messages
from coclick.messaging.messages import Invalidation, InvalidationCause
from coclick.messaging.protocol import Partition
from coclick.tagging.tagger import TAGGING_BATCH_SIZE
from coclick_workers.retag.change_tracker import DUE_CHANGE_RATIO, ChangeTracker
from coclick_workers.retag.jobs import BACKGROUND_JOB_SIZE, Job

_EVALUATION_BATCH_SIZE = 10_000
# A video's priority grows by its initial value per this many seconds, which prevents starvation.
_PRIORITY_AGING_SECONDS = 60
_NO_INDICES = np.zeros(0, np.int32)


class RetagQueue:
    """Queues new and edited videos immediately, and evaluates clicks in rounds of `interval`.

    A video whose change ratio reaches `DUE_CHANGE_RATIO` is due: it blocks the commit until it is
    retagged, largest change first. A smaller change does not block the commit, and waits for
    further changes, a flush or a full retag. Videos are identified by `ChangeTracker` index.
    """

    def __init__(
        self, tracker: ChangeTracker, interval: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._tracker, self._interval, self._clock = tracker, interval, clock
        # The dictionaries are FIFO sets; the click queue is sorted by priority after each round.
        self._urgent_queue: dict[int, None] = {}
        self._edit_queue: dict[int, None] = {}
        self._click_queue = _NO_INDICES
        # Clicked videos that may have no result yet.
        self._possibly_new: list[Slots] = []
        # The input of the open round, and the remaining input of the round being evaluated.
        self._buffered: list[Slots] = []
        self._unevaluated: Slots | None = None
        self._is_flush_buffered = self._is_evaluating_flush = False
        self._open_round, self._next_evaluation_time = 1, -math.inf
        self._read_offsets: dict[Partition, int] = {}
        # By unfinished round: the time and the read offsets at which it was opened.
        self._round_starts: dict[int, tuple[float, dict[Partition, int]]] = {1: (clock(), {})}

    def __len__(self) -> int:
        return self._tracker.due_counts.total()

    @property
    def is_evaluating(self) -> bool:
        return self._unevaluated is not None

    @property
    def has_buffered_input(self) -> bool:
        return bool(self._buffered or self._is_flush_buffered)

    def add_invalidation(self, invalidation: Invalidation) -> None:
        indices = self._tracker.get_or_add_indices(messages.unpack_keys(invalidation.videos))
        row_deltas = messages.unpack_row_deltas(invalidation.row_deltas)
        cause = invalidation.cause
        self._tracker.record_invalidation(indices, cause, invalidation.since, row_deltas)
        if cause == InvalidationCause.EDITED:
            self._enqueue_fifo(indices, self._edit_queue)
            return
        self._buffered.append(indices)
        if cause == InvalidationCause.CLICKED:
            self._possibly_new.append(indices)

    def request_flush(self) -> None:
        """Make every invalidated video due, regardless of its change ratio."""
        self._is_flush_buffered = True

    def set_read_offset(self, partition: Partition, offset: int) -> None:
        self._read_offsets[partition] = offset

    def enqueue_urgent(self, video_keys: Iterable[int]) -> None:
        """Retag `video_keys` before all other videos, and without hysteresis."""
        if len(keys := np.fromiter(video_keys, np.int64)):
            self._enqueue_fifo(self._tracker.get_or_add_indices(keys), self._urgent_queue)

    def _enqueue_fifo(self, indices: Slots, queue: dict[int, None]) -> None:
        self._tracker.mark_due(indices, self._open_round)
        queue |= dict.fromkeys(indices.tolist())

    def enqueue_due_videos(self, has_result: Callable[[Keys], Array]) -> None:
        """Enqueue clicked videos without a result, and evaluate one chunk of buffered clicks."""
        tracker = self._tracker
        if self._possibly_new:
            indices = tracker.filter_never_retagged(sort_unique(*self._possibly_new))
            self._possibly_new = []
            self._enqueue_fifo(indices[~has_result(tracker.keys[indices])], self._edit_queue)
        is_round_due = self._is_flush_buffered or self._clock() >= self._next_evaluation_time
        _, start_offsets = self._round_starts[self._open_round]
        if is_round_due and not self.is_evaluating and self._read_offsets != start_offsets:
            self._start_evaluation()
        if self._unevaluated is not None:
            chunk, remaining = np.split(self._unevaluated, [_EVALUATION_BATCH_SIZE])
            tracker.update_change_ratios(chunk)
            self._enqueue_evaluated(chunk[tracker.get_change_ratios(chunk) >= DUE_CHANGE_RATIO])
            self._unevaluated = remaining if len(remaining) else None
            if not len(remaining):
                self._finish_evaluation()

    def _start_evaluation(self) -> None:
        """Close the open round for evaluation, and open the next."""
        self._unevaluated, self._buffered = sort_unique(_NO_INDICES, *self._buffered), []
        self._is_evaluating_flush, self._is_flush_buffered = self._is_flush_buffered, False
        self._open_round += 1
        self._next_evaluation_time = self._clock() + self._interval
        self._round_starts[self._open_round] = self._clock(), dict(self._read_offsets)

    def _enqueue_evaluated(self, indices: Slots) -> None:
        newly_due = self._tracker.mark_due(indices, self._open_round - 1)
        self._click_queue = np.append(self._click_queue, newly_due)

    def _finish_evaluation(self) -> None:
        """Apply the round's flush, if any, and sort the click queue by change ratio and age."""
        if self._is_evaluating_flush:
            self._enqueue_evaluated(self._tracker.get_invalidated_indices())
        indices = sort_unique(self._filter_due(self._click_queue))
        start_times = [start_time for start_time, _ in self._round_starts.values()]
        due_rounds = self._tracker.get_due_rounds(indices)
        ages = self._clock() - np.interp(due_rounds, [*self._round_starts], start_times)
        initial_priorities = self._tracker.get_change_ratios(indices) + DUE_CHANGE_RATIO
        priorities = initial_priorities * (1 + ages / _PRIORITY_AGING_SECONDS)
        self._click_queue = indices[np.argsort(-priorities, kind="stable")]

    def _filter_due(self, indices: Slots) -> Slots:
        return np.compress(self._tracker.get_due_rounds(indices) > 0, indices)

    def pop_urgent_job(self) -> Job | None:
        return self._create_job(self._pop_fifo(self._urgent_queue), exact=True)

    def pop_edit_job(self) -> Job | None:
        return self._create_job(self._pop_due(lambda: self._pop_fifo(self._edit_queue)))

    def pop_click_job(self) -> Job | None:
        def pop_chunk() -> Slots:
            indices, self._click_queue = np.split(self._click_queue, [BACKGROUND_JOB_SIZE])
            return np.unique(indices)

        return self._create_job(self._pop_due(pop_chunk))

    def _pop_fifo(self, queue: dict[int, None]) -> Slots:
        for index in (indices := list(islice(queue, TAGGING_BATCH_SIZE))):
            del queue[index]
        return np.array(indices, np.int32)

    def _pop_due(self, pop_chunk: Callable[[], Slots]) -> Slots:
        """Return the first chunk with due videos, omitting those that another job has retagged."""
        while len(indices := pop_chunk()):
            if len(indices := self._filter_due(indices)):
                break
        return indices

    def _create_job(self, indices: Slots, exact: bool = False) -> Job | None:
        if not len(indices):
            return None
        reasons = self._tracker.start_retag(indices)
        return Job(self._tracker.keys[indices], exact=exact, reasons=reasons)

    def get_commit_offsets(self) -> Mapping[Partition, int]:
        """Return the offsets below which every invalidation is retagged or evaluated as small."""
        unfinished = set(self._tracker.due_counts)
        if self.is_evaluating:
            unfinished.add(self._open_round - 1)
        if self.has_buffered_input:
            unfinished.add(self._open_round)
        if not unfinished:
            self._round_starts = {self._open_round: (self._clock(), dict(self._read_offsets))}
        oldest = min(unfinished, default=self._open_round)
        self._round_starts = {n: start for n, start in self._round_starts.items() if n >= oldest}
        return self._round_starts[oldest][1]
