"""Garbage collection of video ids without data, under the default method."""

from dataclasses import replace

import pytest
import redis

from coclick.events.identity import hash_video_id
from coclick.events.records import DAY_MS, Click, get_time_ms
from coclick.store.primitives import keys_to_fields
from coclick_workers.admin.retention.erasure import erase_personal_data
from tests.support.data import get_added_tags
from tests.support.pipeline import InMemoryPipeline

EXPIRED_TIME_MS = get_time_ms() - 400 * DAY_MS
CATALOGUE = [{"video": "real", "tags": ["halo"]}, {"video": "unclicked"}]
RECENT_CLICKS = [{"video": "real", "session": f"s{n}"} for n in range(100)]


def make_expired_clicks(count):
    videos = [f"junk{n}" for n in range(count)]
    return [
        {"video": video, "session": f"old{n // 10}", "time": EXPIRED_TIME_MS}
        for n, junk_video in enumerate(videos)
        for video in (junk_video, "real")
    ]


@pytest.fixture
def pipeline():
    pipeline = InMemoryPipeline(method="blend")
    pipeline.deployment.settings = replace(
        pipeline.settings, keep_session_days=90, keep_query_days=90
    )
    pipeline.send_videos(*CATALOGUE)
    return pipeline


def find_tables(pipeline, video):
    [field] = keys_to_fields([hash_video_id(video)])
    return {
        name for tables in pipeline.store.shards for name, table in tables.items() if field in table
    }


def test_pruned_ids_lose_their_results_entries_and_slots(pipeline):
    pipeline.send_clicks(*make_expired_clicks(1200))
    assert get_added_tags(pipeline.converge_and_get_results()["junk7"]) == ["halo"]
    pipeline.send_clicks(*RECENT_CLICKS)
    assert set(pipeline.converge_and_get_results()) == {"real", "unclicked"}
    values = [
        record.value for record in pipeline.read_published_records() if record.key == b"junk7"
    ]
    assert values[-1] is None
    assert find_tables(pipeline, "junk7") == set()
    pipeline.converge_and_get_results()
    assert (
        len(pipeline.retagger.live_tagger.catalogue) == len(pipeline.learner.replica.catalogue) == 2
    )


def test_collected_id_is_restored_by_a_new_click(pipeline):
    pipeline.send_clicks(*make_expired_clicks(3), *RECENT_CLICKS)
    assert "junk1" not in pipeline.converge_and_get_results()
    pipeline.send_session("again", "junk1", "real")
    assert get_added_tags(pipeline.converge_and_get_results()["junk1"]) == ["halo"]


def test_id_clicked_only_by_an_erased_user_is_collected_permanently(pipeline):
    for _ in range(2):
        pipeline.send_clicks({"video": "invented", "user": "x"})
        pipeline.converge_and_get_results()
        erase_personal_data(pipeline.deployment, ["x"], [], [])
        assert "invented" not in pipeline.drain_and_get_results()
        assert find_tables(pipeline, "invented") == set()


def test_deleted_video_keeps_only_its_tombstone(pipeline):
    pipeline.send_videos({"video": "junk0", "title": "gone"}, {"video": "junk0", "deleted": True})
    pipeline.send_clicks(*make_expired_clicks(1), *RECENT_CLICKS)
    pipeline.converge_and_get_results()
    assert find_tables(pipeline, "junk0") == {"videos"}
    pipeline.send_session("again", "junk0", "real")
    assert "junk0" not in pipeline.converge_and_get_results()


def test_video_with_file_metadata_or_a_pending_join_is_retained(pipeline):
    pipeline.ingest_events(
        [Click("described", "query", time=EXPIRED_TIME_MS, title="From the log")]
    )
    pipeline.send_clicks({"video": "waiting", "query_id": "q"}, *RECENT_CLICKS)
    assert set(pipeline.converge_and_get_results()) == {"real", "unclicked", "described", "waiting"}


def test_real_servers_collect_ids_and_publish_no_forged_tag_or_rare_query(cluster):
    cluster.start_process("run").wait_for_log("started")
    cluster.produce_rows("videos", CATALOGUE)
    cluster.produce_rows("clicks", make_expired_clicks(3000))
    assert len(cluster.converge_and_get_results()) == 3002
    forged = {"video": "unclicked", "query": "rare illness", "tags": ["spam"]}
    cluster.produce_rows("clicks", [*RECENT_CLICKS, *[forged] * 10])
    results = cluster.converge_and_get_results()
    assert set(results) == {"real", "unclicked"}
    assert (results["unclicked"]["tags"], results["unclicked"]["search_terms"]) == ([], [])
    client = redis.from_url(cluster.env["COCLICK_REDIS"])
    fields = {
        field
        for key in client.scan_iter(f"{cluster.namespace}:*", _type="hash")
        for field in client.hkeys(key)
    }
    assert fields.isdisjoint(keys_to_fields([hash_video_id(f"junk{n}") for n in range(3000)]))
