"""Ingest decodes incoming records while the store applies the previous batch."""

from threading import Event
from unittest.mock import patch

import msgspec

from coclick.messaging.protocol import Message
from coclick_workers.runtime import metrics
from tests.support.pipeline import InMemoryPipeline


def send_click(pipeline):
    value = msgspec.json.encode({"query": "cats", "video": "v"})
    pipeline.log.send([Message(pipeline.topics.clicks[0], value)])


def run_blocked_step(pipeline, actions):
    """Run one ingest step whose store write blocks until each of `actions` has preceded a poll."""
    apply, poll = pipeline.store.apply, pipeline.ingest.consumer.poll
    actions, actions_done = [lambda: send_click(pipeline), *actions], Event()

    def apply_after_actions(transactions):
        assert actions_done.wait(30)
        return apply(transactions)

    def poll_after_action(timeout):
        if actions:
            actions.pop(0)()
        else:
            actions_done.set()
        return poll(timeout)

    pipeline.drain_worker(pipeline.ingest)
    with (
        patch.object(pipeline.store, "apply", apply_after_actions),
        patch.object(pipeline.ingest.consumer, "poll", poll_after_action),
        patch.object(pipeline.ingest._maintenance_timer, "is_due", lambda: False),
    ):
        assert pipeline.ingest.step(0)


def test_records_that_arrive_during_a_store_write_form_the_next_batch():
    pipeline, replays = InMemoryPipeline(), metrics.REPLAYS._value.get()
    run_blocked_step(pipeline, [lambda: send_click(pipeline)] * 3)
    assert pipeline.read_edge_weights() == [1]
    assert pipeline.ingest.step(0)
    assert pipeline.read_edge_weights() == [4]
    assert metrics.REPLAYS._value.get() == replays


def test_rewind_during_prefetch_loses_and_duplicates_nothing():
    pipeline = InMemoryPipeline()
    run_blocked_step(
        pipeline,
        [
            lambda: send_click(pipeline),
            pipeline.ingest.consumer.rewind,
            lambda: send_click(pipeline),
        ],
    )
    pipeline.drain_worker(pipeline.ingest)
    assert pipeline.read_edge_weights() == [3]
    assert pipeline.read_totals().clicks == 3
