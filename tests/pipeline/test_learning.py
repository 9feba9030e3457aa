"""The learner's checkpoints, retraining trigger and cooldown."""

from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from prometheus_client import REGISTRY

from coclick.messaging.messages import decode_training_message
from coclick.store.tables import models
from coclick_workers.learn.retrain_trigger import RetrainTrigger
from coclick_workers.learn.worker import Learn
from tests.support.pipeline import InMemoryPipeline


def get_trained_count(source):
    return REGISTRY.get_sample_value("coclick_triplets_trained_total", {"source": source}) or 0


@pytest.fixture
def pipeline(sample):
    pipeline = InMemoryPipeline(method="psvs+wn")
    pipeline.send_videos(*msgspec.to_builtins(sample.videos))
    pipeline.send_clicks(*msgspec.to_builtins(sample.clicks))
    pipeline.train_model()
    return pipeline


def test_learner_ranks_held_out_triplets_and_does_not_retrain_without_input(pipeline):
    manifest, before = models.read_manifest(pipeline.store), get_trained_count("replay")
    assert manifest.checkpoint.accuracy > 0.7
    pipeline.train_model()
    assert (models.read_manifest(pipeline.store), get_trained_count("replay")) == (manifest, before)


def test_model_of_an_earlier_release_is_retrained_without_its_session_rows(pipeline):
    manifest = models.read_manifest(pipeline.store)
    model = models.load_model(pipeline.store, manifest, with_queries=True)
    session_row = np.flatnonzero(~model.psvs.query_map.initialized)[0]
    model.psvs.centre, model.psvs.query_map.initialized[session_row] = None, True
    models.save_model(pipeline.store, model, manifest.checkpoint, manifest)
    pipeline.learner = Learn(pipeline.deployment)
    pipeline.train_model()
    manifest = models.read_manifest(pipeline.store)
    psvs = models.load_model(pipeline.store, manifest, with_queries=True).psvs
    assert not psvs.query_map.initialized[session_row]
    assert psvs.centre.any()
    assert manifest.checkpoint.accuracy > 0.7


def test_restarted_learner_resumes_from_the_checkpoint(pipeline):
    saved, before = pipeline.learner.trainer.model.psvs, get_trained_count("live")
    pipeline.learner = Learn(pipeline.deployment)
    pipeline.drain_worker(pipeline.learner)
    resumed = pipeline.learner.trainer.model.psvs
    assert get_trained_count("live") == before
    assert np.array_equal(resumed.query_map.weights, saved.query_map.weights)
    assert np.array_equal(resumed.video_map.weights, saved.video_map.weights)
    assert saved.video_map.squared_gradients.any()
    assert np.array_equal(resumed.video_map.squared_gradients, saved.video_map.squared_gradients)
    assert np.array_equal(resumed.centre, saved.centre)
    pipeline.send_clicks(*({"video": "v0001", "query": f"new {number}"} for number in range(10)))
    pipeline.drain_worker(pipeline.learner)
    assert 0 < get_trained_count("live") - before <= 10


@pytest.mark.parametrize(
    ("click_count", "edit_count", "elapsed", "expected"),
    [(4, 4, 0, False), (6, 0, 0, True), (0, 6, 0, True), (1, 0, 590, False), (1, 0, 610, True)],
)
def test_retraining_requires_enough_changes_or_an_old_change(
    click_count, edit_count, elapsed, expected
):
    pipeline = InMemoryPipeline()
    pipeline.send_session("first", *(f"v{number}" for number in range(100)))
    pipeline.drain_worker(pipeline.retagger)
    clock, catalogue = SimpleNamespace(now=1), pipeline.retagger.live_tagger.catalogue
    trigger = RetrainTrigger(pipeline.store, lambda: clock.now)
    trigger.reset(catalogue)
    assert not trigger.should_retrain(catalogue, 0)
    pipeline.send_session("second", *(f"v{number}" for number in range(click_count)))
    trigger.record_change(edit_count, has_clicks=bool(click_count))
    clock.now += elapsed
    assert trigger.should_retrain(catalogue, 30) is expected


@pytest.mark.parametrize("clicked_before", [False, True])
@pytest.mark.parametrize(
    ("added_count", "elapsed", "is_retrained"),
    [(20, 490, False), (20, 510, True), (30, 20, False), (30, 40, True)],
)
def test_slow_model_build_starts_a_cooldown_unless_the_model_is_stale(
    monkeypatch, clicked_before, added_count, elapsed, is_retrained
):
    def save_slowly(*arguments, save=models.save_model):
        clock.now += 100
        return save(*arguments)

    def add_videos_and_read_manifest(numbers):
        pipeline.send_videos(*({"video": f"v{number}", "title": "a game"} for number in numbers))
        pipeline.drain_worker(pipeline.learner)
        return models.read_manifest(pipeline.store)

    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(models, "save_model", save_slowly)
    pipeline = InMemoryPipeline(method="cosine+wn")
    pipeline.deployment.settings = replace(pipeline.settings, model_interval=30)
    pipeline.deployment.on_demand = False
    pipeline.learner = Learn(pipeline.deployment, clock=lambda: clock.now)
    if clicked_before:
        pipeline.send_session("early", *(f"v{number}" for number in range(100, 100 + added_count)))
    first = add_videos_and_read_manifest(range(100))
    clock.now += elapsed
    assert (add_videos_and_read_manifest(range(100, 100 + added_count)) != first) is is_retrained


@pytest.mark.parametrize(
    ("edge_count", "repeat_count"), [(20, 20), (2000, 0)], ids=["small batch", "large batch"]
)
def test_large_batches_deduplicate_triplets_until_a_rewind(edge_count, repeat_count):
    def count_triplets(action):
        offset = pipeline.log.get_end_offsets([partition])[partition]
        action()
        sent = pipeline.log.partitions[partition].records[offset:]
        return sum(len(decode_training_message(record.value).queries) for record in sent)

    def send_clicks():
        pipeline.send_clicks(
            [{"video": f"v{number}", "query": f"q{number}"} for number in range(edge_count)]
        )

    pipeline = InMemoryPipeline()
    partition = pipeline.topics.triplets, 0
    assert count_triplets(send_clicks) == edge_count
    # A few edges collide in the key cache and evict each other.
    assert count_triplets(send_clicks) == pytest.approx(repeat_count, abs=edge_count / 100)
    pipeline.ingest.consumer.rewind()
    assert count_triplets(send_clicks) == edge_count
