"""The order of retag jobs, and the offsets that may be committed."""

from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from coclick.arrays.keys import is_in_set
from coclick.messaging import messages
from coclick.messaging.memory import MemoryLog
from coclick.messaging.messages import (
    FlushRequest,
    FullRetagRequest,
    InvalidationCause,
    compute_partitions,
    encode_message,
)
from coclick.messaging.protocol import Message
from coclick.store.backends.memory import MemoryStore
from coclick_workers.retag.backlog import Backlog
from coclick_workers.retag.change_tracker import ChangeTracker
from coclick_workers.retag.full_retag import FullRetagQueue
from coclick_workers.retag.queue import RetagQueue
from coclick_workers.retag.scheduler import FullRetagScheduler

# Keys that alternate between the two partitions.
VIDEOS = [number << 8 for number in range(1, 7)]
A, B, C = VIDEOS[1::2]
PARTITION_0 = ("touched", 0)


def get_partition(video):
    return "touched", int(compute_partitions(np.array([video]), 2)[0])


class SchedulingHarness:
    """A backlog and its scheduler on a topic of two partitions, with the fake clock `now`."""

    def __init__(self, on_demand=True, store=None, assigned=(0, 1)):
        self.now, self.log, self.assigned = 0.0, MemoryLog(), assigned
        self.on_demand = on_demand
        self.log.create_topic("touched", 2, {})
        self.consumer = self.log.subscribe("retag", ["touched"], lambda _: 0)
        self.click_weights, self.new_videos = defaultdict(lambda: 100.0), set()
        self.tracker = ChangeTracker(self.read_click_weights)
        self.queue = RetagQueue(self.tracker, 10, lambda: self.now)
        self.full_retags = FullRetagQueue(
            store or MemoryStore(), self.tracker, self.get_videos, lambda: self.now
        )
        self.backlog = Backlog(self.queue, self.full_retags)
        self.scheduler = FullRetagScheduler(self.full_retags, 60, lambda: self.now)
        self.set_baseline(np.array(VIDEOS))

    def read_click_weights(self, videos):
        return np.array([self.click_weights[video] for video in videos.tolist()])

    def set_baseline(self, videos):
        self.tracker.set_baseline(videos, self.read_click_weights(videos), np.ones(len(videos)))

    def get_videos(self, partitions):
        numbers = [number for _, number in partitions] or self.assigned
        return {n: np.array([v for v in VIDEOS if get_partition(v)[1] == n]) for n in numbers}

    def invalidate(self, *videos, cause=InvalidationCause.CLICKED, since=0, growth=2):
        for video in videos:
            self.click_weights[video] *= growth
        self.log.send(
            list(messages.build_invalidation_messages("touched", 2, cause, videos, since))
        )

    def invalidate_neighbour(self, video, row_delta):
        self.log.send(
            list(
                messages.build_neighbour_invalidation_messages(
                    "touched", 2, np.array([video]), np.array([row_delta])
                )
            )
        )

    def send_request(self, request, partition=0):
        self.log.send([Message("touched", encode_message(request), partition=partition)])

    def request_full_retag(self, partition=0, rows=True, tags=True):
        self.send_request(FullRetagRequest(rows, tags), partition)

    def poll(self):
        batches = self.consumer.poll(0)
        for batch in batches:
            self.backlog.add_batch(batch)
            self.scheduler.record_invalidation()
        return batches

    def pop_job(self, can_start_exact=True):
        self.queue.enqueue_due_videos(lambda videos: ~is_in_set(videos, self.new_videos))
        if not self.on_demand:
            self.scheduler.schedule_if_due(len(VIDEOS))
        if (job := self.backlog.pop_job(can_start_exact)) and job.update_rows:
            self.set_baseline(job.video_keys)
        self.full_retags.save_cursors()
        return job

    def poll_job(self):
        self.poll()
        return self.pop_job()

    def poll_videos(self):
        return job.video_keys.tolist() if (job := self.poll_job()) else None

    def advance_round(self):
        self.now += 10
        return self.poll_videos()

    def run_full_retag(self, seconds):
        assert self.poll_job().update_rows
        self.now += seconds
        assert self.poll_job().update_tags
        assert not self.full_retags


@contextmanager
def patch_job_sizes(size):
    with (
        patch("coclick_workers.retag.queue.TAGGING_BATCH_SIZE", size),
        patch("coclick_workers.retag.queue.BACKGROUND_JOB_SIZE", size),
        patch("coclick_workers.retag.full_retag.TAGGING_BATCH_SIZE", size),
        patch("coclick_workers.retag.full_retag.BACKGROUND_JOB_SIZE", size),
        patch("coclick_workers.retag.full_retag.TAGGING_CHUNK_SIZE", size),
    ):
        yield


@pytest.fixture
def single_video_jobs():
    with patch_job_sizes(1):
        yield


def test_repeated_invalidations_merge_with_the_strongest_cause_and_the_first_timestamp():
    harness = SchedulingHarness()
    harness.invalidate(A, cause=InvalidationCause.EDITED, since=5)
    harness.invalidate(A, since=9)
    job = harness.poll_job()
    assert job.video_keys.tolist() == [A]
    assert (*job.reasons.causes, *job.reasons.input_timestamps) == (InvalidationCause.EDITED, 5)
    assert harness.poll_job() is None
    assert harness.backlog.get_commit_offsets() == {PARTITION_0: 2}


def test_clicks_wait_for_the_next_round():
    harness = SchedulingHarness()
    harness.invalidate(A)
    assert harness.poll_videos() == [A]
    assert harness.backlog.get_commit_offsets() == {PARTITION_0: 1}
    harness.invalidate(A)
    harness.now = 9.9
    assert harness.poll_videos() is None
    assert harness.backlog.get_commit_offsets() == {PARTITION_0: 1}
    harness.now = 10
    assert harness.poll_videos() == [A]


def test_edited_and_new_videos_do_not_wait_for_a_round():
    harness = SchedulingHarness()
    harness.invalidate(A)
    harness.poll_job()
    harness.new_videos.add(C)
    harness.invalidate(A, C)
    harness.invalidate(B, cause=InvalidationCause.EDITED)
    assert harness.poll_videos() == [B, C]


def test_small_changes_do_not_block_the_commit_and_accumulate():
    harness = SchedulingHarness()
    harness.invalidate(A, growth=1.06)
    harness.invalidate_neighbour(B, 0.06)
    assert harness.advance_round() is None
    assert harness.backlog.get_commit_offsets() == {PARTITION_0: 2}
    harness.invalidate(A, growth=1.06)
    harness.invalidate_neighbour(B, 0.06)
    assert harness.advance_round() == [A, B]
    harness.invalidate(A, growth=1.06)
    harness.invalidate_neighbour(B, 0.06)
    assert harness.advance_round() is None


def test_flush_retags_small_changes_immediately():
    harness = SchedulingHarness()
    harness.invalidate(A, growth=1)
    assert harness.advance_round() is None
    harness.send_request(FlushRequest())
    harness.poll()
    assert harness.backlog.get_commit_offsets().get(PARTITION_0, 0) < 2
    assert harness.poll_videos() == [A]
    assert harness.backlog.get_commit_offsets() == {PARTITION_0: 2}


@pytest.mark.usefixtures("single_video_jobs")
def test_priority_is_urgent_then_edits_then_largest_change():
    harness = SchedulingHarness()
    harness.invalidate(A, growth=1.2)
    harness.invalidate(B, growth=3)
    harness.invalidate(VIDEOS[0], cause=InvalidationCause.EDITED)
    harness.queue.enqueue_urgent([C])
    jobs = [(*job.video_keys, job.exact) for job in iter(harness.poll_job, None)]
    assert jobs == [(C, True), (VIDEOS[0], False), (B, False), (A, False)]


@pytest.mark.usefixtures("single_video_jobs")
@pytest.mark.parametrize("cause", [InvalidationCause.CLICKED, InvalidationCause.EDITED])
def test_smallest_change_is_not_starved_under_overload(cause):
    harness, retagged = SchedulingHarness(), []
    harness.invalidate(A, growth=1.2)
    for _ in range(30):
        harness.invalidate(B, cause=cause)
        retagged += harness.advance_round()
    assert retagged[0] == B
    assert A in retagged


def test_exact_full_retag_waits_for_can_start_exact_and_updates_rows_before_tags():
    harness = SchedulingHarness()
    harness.request_full_retag()
    harness.poll()
    assert harness.pop_job(can_start_exact=False) is None
    job = harness.poll_job()
    assert (job.video_keys.tolist(), job.update_rows, job.update_tags) == ([A, B, C], True, False)
    assert (harness.full_retags.progress, harness.backlog.get_commit_offsets()) == (
        0.5,
        {PARTITION_0: 0},
    )
    job = harness.poll_job()
    assert (job.video_keys.tolist(), job.update_tags, job.exact) == ([A, B, C], True, True)
    assert (harness.full_retags.progress, harness.backlog.get_commit_offsets()) == (
        1,
        {PARTITION_0: 1},
    )


def test_request_during_a_full_retag_starts_another():
    harness = SchedulingHarness()
    harness.request_full_retag()
    harness.poll_job()
    harness.request_full_retag()
    assert harness.poll_job().update_tags
    assert harness.backlog.get_commit_offsets() == {PARTITION_0: 1}
    harness.run_full_retag(seconds=10)
    assert harness.backlog.get_commit_offsets() == {PARTITION_0: 2}


@pytest.mark.parametrize("tags", [True, False])
def test_only_a_full_retag_of_rows_and_tags_covers_pending_invalidations(tags):
    harness = SchedulingHarness()
    harness.invalidate(A)
    harness.poll_job()
    harness.invalidate(B)
    harness.request_full_retag(tags=tags)
    while harness.poll_job():
        pass
    assert harness.advance_round() == (None if tags else [B])


def test_periodic_full_retag_gets_one_turn_in_ten_under_full_load():
    harness = SchedulingHarness()
    harness.full_retags.add_periodic()
    full_retag_turns = []
    for turn in range(1, 21):
        harness.invalidate(A)
        harness.now += 10
        if not harness.poll_job().reasons:
            full_retag_turns.append(turn)
    assert full_retag_turns == [10, 20]


@pytest.mark.usefixtures("single_video_jobs")
def test_full_retag_interrupted_after_every_job_covers_every_video():
    store, done = MemoryStore(), []
    for turn in range(24):
        job = SchedulingHarness(
            on_demand=False, store=store, assigned=[(0, 1), (1,), (0,)][turn % 3]
        ).pop_job()
        done += [(video, job.update_tags) for video in job.video_keys.tolist()]
    for video in VIDEOS:
        assert done.index((video, False)) < done.index((video, True))


def test_resumed_full_retag_is_followed_by_a_complete_one():
    store = MemoryStore()
    assert SchedulingHarness(on_demand=False, store=store).poll_job().update_rows
    harness = SchedulingHarness(on_demand=False, store=store)
    assert harness.poll_job().update_tags
    harness.run_full_retag(1)
    harness.now += 86_400
    assert harness.poll_job() is None


@pytest.mark.parametrize(
    ("duration", "reason", "cooldown"),
    [(5, "model", 30), (100, "model", 100), (5, "retags", 30), (5, "a small change", 600)],
)
def test_cooldown_between_full_retags(duration, reason, cooldown):
    harness = SchedulingHarness(on_demand=False)
    harness.run_full_retag(duration)
    harness.scheduler.full_retag_needed = reason == "model"
    harness.scheduler.record_retags(reason == "retags")
    harness.invalidate(A, growth=1)
    harness.poll()
    harness.now += cooldown - 1
    assert harness.poll_job() is None
    harness.now += 1
    assert harness.poll_videos() == VIDEOS


@dataclass
class PendingWork:
    """The updates of one video that a consumed record still requires."""

    partition: tuple
    offset: int
    video: int
    rows: bool
    tags: bool
    # The cause of an invalidation, or None for a full retag.
    cause: InvalidationCause | None
    is_small: bool = False


class CommitStateMachine(RuleBasedStateMachine):
    """A crash never loses work: every pending record is at or past the committed offset."""

    def __init__(self):
        super().__init__()
        self.harness, self.pending, self.offsets = SchedulingHarness(on_demand=False), [], {}
        self.full_requests, self.has_updated_rows = [], False

    @rule(
        videos=st.sets(st.sampled_from(VIDEOS), min_size=1),
        cause=st.sampled_from(InvalidationCause),
    )
    def invalidate(self, videos, cause):
        self.harness.invalidate(*videos, cause=cause)

    @rule(video=st.sampled_from(VIDEOS))
    def invalidate_neighbour(self, video):
        self.harness.invalidate_neighbour(video, 0.04)

    @rule(number=st.integers(0, 1))
    def request_flush(self, number):
        self.harness.send_request(FlushRequest(), number)

    @rule(number=st.integers(0, 1), phases=st.sampled_from([(1, 1), (1, 0), (0, 1)]))
    def request_full_retag(self, number, phases):
        self.harness.request_full_retag(number, *map(bool, phases))

    @rule(video=st.sampled_from(VIDEOS))
    def enqueue_urgent(self, video):
        self.harness.queue.enqueue_urgent([video, video])

    @rule()
    def poll(self):
        for batch in self.harness.poll():
            for record in batch.records:
                position = batch.partition, record.offset
                message = messages.decode_retag_message(record.value)
                if isinstance(message, FullRetagRequest):
                    videos = self.harness.get_videos([batch.partition])[batch.partition[1]]
                    self.pending += [
                        PendingWork(*position, v, message.rows, message.tags, None) for v in videos
                    ]
                    self.full_requests += [position] if message.rows and message.tags else []
                elif isinstance(message, FlushRequest):
                    for item in self.pending:
                        if item.is_small and item.partition == batch.partition:
                            item.offset, item.is_small = record.offset, False
                else:
                    videos, cause = messages.unpack_keys(message.videos), message.cause
                    # A retag between a click and the poll of its invalidation includes the click.
                    is_small = bool(message.row_deltas) or (
                        cause == InvalidationCause.CLICKED and self.has_updated_rows
                    )
                    self.pending += [
                        PendingWork(*position, v, True, True, cause, is_small) for v in videos
                    ]
        self.has_updated_rows = False

    @rule(should_poll=st.booleans(), seconds=st.sampled_from([0, 10, 700]), can_start=st.booleans())
    def step(self, should_poll, seconds, can_start):
        if should_poll:
            self.poll()
        self.harness.now += seconds
        self.complete_job(self.harness.pop_job(can_start))

    def complete_job(self, job):
        self.has_updated_rows |= bool(job and job.update_rows)
        for item in self.pending:
            if job and item.video in job.video_keys:
                item.rows &= not job.update_rows
                item.tags &= item.rows or not job.update_tags
        self.pending = [item for item in self.pending if item.rows or item.tags]

    @invariant()
    def check_offsets_precede_pending_work(self):
        offsets = self.harness.backlog.get_commit_offsets()
        assert all(offsets[p] >= offset for p, offset in self.offsets.items())
        self.offsets = offsets
        # An uncommitted full retag request covers its partition's earlier invalidations.
        covered_partitions = {p for p, offset in self.full_requests if offset >= offsets.get(p, 0)}
        for item in self.pending:
            if item.offset < offsets.get(item.partition, 0):
                assert item.cause is not None
                assert item.is_small or item.partition in covered_partitions

    def teardown(self):
        """Once input stops, all pending work is done and all offsets are committed."""
        for _ in range(400):
            self.step(should_poll=True, seconds=0.1, can_start=True)
        ends = self.harness.log.get_end_offsets(self.harness.consumer.positions)
        assert all(item.is_small for item in self.pending)
        assert self.harness.backlog.get_commit_offsets() == {
            p: end for p, end in ends.items() if end
        }


def test_offsets_are_never_committed_before_their_work_is_done():
    with patch_job_sizes(2):
        run_state_machine_as_test(CommitStateMachine, settings=settings(stateful_step_count=40))
