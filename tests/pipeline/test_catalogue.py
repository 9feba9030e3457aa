"""Incremental updates of the results after catalogue edits and clicks."""

import pytest

from coclick.messaging.protocol import Message
from coclick.tagging.methods import METHODS
from coclick_workers.config.settings import Settings
from coclick_workers.runtime import metrics
from coclick_workers.runtime.deployment import load_recorded_settings
from tests.support.data import get_added_tags, get_tags_by_video
from tests.support.pipeline import InMemoryPipeline


@pytest.fixture(params=METHODS)
def pipeline(request):
    pipeline = InMemoryPipeline(method=request.param)
    pipeline.send_videos(
        {"video": "source", "title": "halo glitch", "tags": ["Xbox"]},
        {"video": "untagged", "title": "halo glitch"},
    )
    pipeline.send_session("s", "source", "untagged")
    assert get_added_tags(pipeline.converge_and_get_results()["untagged"]) == ["Xbox"]
    return pipeline


def test_edit_retags_the_neighbours(pipeline):
    pipeline.send_videos({"video": "source", "title": "halo glitch", "tags": ["games"]})
    assert get_added_tags(pipeline.drain_and_get_results()["untagged"]) == ["games"]


@pytest.mark.parametrize("value", [None, b'{"video": "source", "deleted": true}'])
def test_deleted_video_gets_one_tombstone_casts_no_votes_and_stays_deleted(pipeline, value):
    pipeline.log.send([Message(pipeline.topics.videos, value, b"source")])
    pipeline.drain_worker(pipeline.ingest)
    assert get_tags_by_video(pipeline.drain_and_get_results()) == {"untagged": []}
    pipeline.send_session("late", "source", "untagged")
    assert get_tags_by_video(pipeline.converge_and_get_results()) == {"untagged": []}
    values = [
        record.value for record in pipeline.read_published_records() if record.key == b"source"
    ]
    assert values[1:] == [None]


def test_clicked_video_missing_from_the_catalogue_gets_a_result_and_keeps_its_clicks():
    pipeline = InMemoryPipeline()
    pipeline.send_session("s", "known", "unknown")
    assert get_tags_by_video(pipeline.drain_and_get_results()) == {"known": [], "unknown": []}
    pipeline.send_videos({"video": "known", "tags": ["halo"]})
    assert get_added_tags(pipeline.drain_and_get_results()["unknown"]) == ["halo"]
    assert pipeline.read_totals()[:2] == (2, 1)


def test_latest_updated_time_wins_over_arrival_order_including_deletions():
    pipeline = InMemoryPipeline()
    pipeline.send_videos(
        {"video": "kept", "tags": ["new"], "updated": "2026-02-01T00:00:00Z"},
        {"video": "gone", "deleted": True, "updated": "2026-02-01T00:00:00Z"},
    )
    pipeline.send_videos(
        *({"video": v, "tags": ["old"], "updated": "2026-01-01"} for v in ("kept", "gone"))
    )
    results = pipeline.drain_and_get_results()
    assert {video: result["tags"][0]["tag"] for video, result in results.items()} == {"kept": "new"}


def test_top_and_min_score_filter_only_added_tags():
    pipeline = InMemoryPipeline(top=1, min_score=0.6)
    pipeline.send_videos(
        {"video": "a", "tags": ["both", "one"]},
        {"video": "b", "tags": ["both", "two"]},
        {"video": "own", "tags": ["unsupported", "one"]},
    )
    pipeline.send_session("s", "a", "b", "own")
    tags = pipeline.converge_and_get_results()["own"]["tags"]
    assert [(tag["tag"], tag["score"], tag["given"]) for tag in tags] == [
        ("both", 1.0, False),
        ("one", 0.5, True),
        ("unsupported", 0.0, True),
    ]


def test_queued_invalidations_cause_one_retag_per_video():
    def get_retag_count():
        return sum(sample.value for sample in next(iter(metrics.RESULTS.collect())).samples)

    pipeline, before = InMemoryPipeline(), get_retag_count()
    for number in range(50):
        pipeline.send_session(f"s{number}", "a", "b", "c")
    pipeline.drain_and_get_results()
    assert get_retag_count() - before == 3


def test_overwritten_result_is_republished():
    pipeline = InMemoryPipeline()
    pipeline.send_videos({"video": "a", "tags": ["old"]})
    pipeline.drain_and_get_results()
    [stale] = pipeline.read_published_records()
    pipeline.send_videos({"video": "a", "tags": ["new"]})
    expected = get_tags_by_video(pipeline.drain_and_get_results())
    pipeline.log.send([Message(pipeline.topics.tags, stale.value, stale.key)])
    assert get_tags_by_video(pipeline.drain_and_get_results()) == expected


def test_commands_load_the_settings_recorded_by_retag():
    pipeline = InMemoryPipeline(method="coclick+tp", top=3, alias=("tv=television",))
    pipeline.drain_and_get_results()
    loaded = load_recorded_settings(Settings(), pipeline.store, given={"top"})
    assert (loaded.method, loaded.top, list(loaded.alias)) == ("coclick+tp", 20, ["tv=television"])


def test_record_timestamp_in_microseconds_is_accepted(monkeypatch):
    pipeline = InMemoryPipeline()
    monkeypatch.setattr("coclick.messaging.memory.get_time_ms", lambda: 1_767_225_600_000_000)
    pipeline.send_videos({"video": "a", "tags": ["old"]}, {"video": "a", "tags": ["new"]})
    assert pipeline.drain_and_get_results()["a"]["tags"][0]["tag"] == "new"


def test_clicked_video_is_registered_again_after_the_store_is_emptied():
    pipeline = InMemoryPipeline()
    pipeline.log.send([Message(pipeline.topics.clicks[0], b'{"video": "v1", "query": "halo"}')])
    while pipeline.ingest.step(0):
        pass
    for tables in pipeline.store.shards:
        tables.clear()
    pipeline.send_session("s", "v2")
    assert set(pipeline.converge_and_get_results()) == {"v1", "v2"}
