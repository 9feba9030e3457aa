"""Erasure on request, and pruning by age."""

import time
from copy import deepcopy
from dataclasses import replace

import msgspec

from coclick.events.identity import hash_query
from coclick.events.records import DAY_MS
from coclick.messaging import memory
from coclick.messaging.messages import InvalidationCause, decode_retag_message
from coclick.messaging.protocol import Message, read_to_end
from coclick.store.backends.memory import MemoryStore
from coclick.store.tables.edges import BY_CONTEXT, BY_VIDEO, QUERIES, scan_edges
from coclick_workers.admin.retention.erasure import erase_personal_data
from coclick_workers.admin.retention.pruning import prune_expired
from coclick_workers.config.settings import Settings
from coclick_workers.ingest.worker import Ingest
from coclick_workers.runtime.deployment import Deployment
from tests.support.cli import wait_until
from tests.support.data import get_added_tags
from tests.support.pipeline import InMemoryPipeline

NOW_MS = time.time_ns() // 10**6


def read_edge_weights(store):
    return [sorted(e.weight for _, e in scan_edges(store, side)) for side in (BY_CONTEXT, BY_VIDEO)]


def test_erasure_removes_edges_and_text_retags_and_survives_a_replay(cluster):
    cluster.env["COCLICK_TRUST_CLICK_COUNTS"] = 1
    cluster.start_process("run", "--method", "coclick+wn", "--min-score", 0).wait_for_log("started")
    contexts = {
        "by user": {"user": "ann"},
        "by session": {"session": "s1"},
        "by query": {"query": "Rare Illness", "count": 100},
        "kept": {"query": "common", "user": "bob"},
    }
    cluster.produce_rows("videos", [{"video": tag, "tags": [tag]} for tag in contexts])
    clicks = [
        {"video": video, **context}
        for tag, context in contexts.items()
        for video in (tag, "untagged")
    ]
    cluster.produce_rows(
        "clicks", [*clicks, {"video": "untagged", "query": "common", "user": "ann"}]
    )
    assert set(get_added_tags(cluster.converge_and_get_results()["untagged"])) == set(contexts)

    def is_erased():
        result = cluster.read_results()["untagged"]
        return (get_added_tags(result), result["search_terms"]) == (["kept"], [])

    cluster.run_command("forget", "--user", "ann", "--session", "s1", "--query", "rare  illness")
    wait_until(is_erased)
    for _ in range(2):
        assert read_edge_weights(cluster.store) == [[1, 1], [1, 1]]
        texts = [text for shard in cluster.store.get_all(QUERIES) for text in shard.values()]
        assert texts == [b"common"]
        cluster.clear_store()
        cluster.get_status("--settled")
        assert is_erased()


def test_learner_prunes_by_event_time_and_the_videos_are_retagged(cluster):
    def make_clicks(days_ago, videos, **context):
        return [{"video": v, "time": NOW_MS - days_ago * DAY_MS, **context} for v in videos]

    cluster.start_process("run", "--method", "coclick+wn", "--min-score", 0).wait_for_log("started")
    ages = {"query 400": 400, "query 300": 300, "session 100": 100, "session 80": 80}
    cluster.produce_rows("videos", [{"video": tag, "tags": [tag]} for tag in ages])
    for tag, age in ages.items():
        cluster.produce_rows(
            "clicks", make_clicks(1000 + age, (tag, "untagged"), **{tag.split()[0]: tag})
        )
    cluster.produce_rows("clicks", make_clicks(1000, map(str, range(20)), query="latest"))
    result = cluster.converge_and_get_results()["untagged"]
    assert set(get_added_tags(result)) == {"query 300", "session 80"}
    assert read_edge_weights(cluster.store) == [[1] * 24] * 2


def test_future_dated_clicks_do_not_expire_old_edges():
    pipeline = InMemoryPipeline()
    pipeline.deployment.settings = replace(pipeline.settings, keep_query_days=365)
    pipeline.send_clicks(
        *({"video": str(n), "query": "old", "time": NOW_MS - 900 * DAY_MS} for n in range(99))
    )
    pipeline.send_clicks(
        *({"video": "v", "query": "wrong", "time": "2099-01-01"} for _ in range(50))
    )
    list(prune_expired(pipeline.deployment))
    assert len(pipeline.read_edge_weights()) == 100


def test_pruning_invalidates_at_click_priority_and_erasure_at_edit_priority():
    pipeline = InMemoryPipeline()
    pipeline.deployment.settings = replace(pipeline.settings, keep_query_days=365)
    pipeline.send_clicks({"video": "old", "query": "old", "time": NOW_MS - 900 * DAY_MS})
    pipeline.send_clicks(*({"video": str(n), "query": "new", "user": "ann"} for n in range(20)))

    def collect_causes(action):
        start = pipeline.log.get_end_offsets([partition := (pipeline.topics.touched, 0)])[partition]
        action()
        records = (
            r for batch in read_to_end(pipeline.log, {partition: start}) for r in batch.records
        )
        return {decode_retag_message(record.value).cause for record in records}

    assert collect_causes(lambda: list(prune_expired(pipeline.deployment))) == {
        InvalidationCause.CLICKED
    }
    assert collect_causes(lambda: erase_personal_data(pipeline.deployment, ["ann"], [], [])) == {
        InvalidationCause.EDITED
    }


def test_erased_query_is_not_republished_from_a_restored_store():
    pipeline = InMemoryPipeline()
    pipeline.send_videos({"video": "v"})
    pipeline.send_clicks(*[{"video": "v", "query": "private matter"}] * 100)
    assert pipeline.drain_and_get_results()["v"]["search_terms"] == ["private matter"]
    backup = deepcopy(pipeline.store.shards)
    erase_personal_data(pipeline.deployment, [], [], ["private matter"])
    pipeline.drain_and_get_results()
    pipeline.store.shards = backup
    pipeline.send_session("s", "v")
    assert pipeline.drain_and_get_results()["v"]["search_terms"] == []


def test_pending_click_is_retained_while_its_query_partition_lags(monkeypatch):
    def send_rows(partition, days_ago, *rows):
        monkeypatch.setattr(memory, "get_time_ms", lambda: NOW_MS - days_ago * DAY_MS)
        log.send([Message("clicks", msgspec.json.encode(rows), partition=partition)])

    log = memory.MemoryLog()
    log.create_topic("clicks", 2, {})
    deployment = Deployment(Settings(clicks_topic=("clicks",), partitions=1), log, MemoryStore())
    ingest = Ingest(deployment)
    send_rows(0, 9, {"video": "v", "query_id": "q"})
    send_rows(1, 9, {"query_id": "q", "user_query": "late"})
    send_rows(0, 0, *({"video": "other", "session": "s"} for _ in range(20)))
    with monkeypatch.context() as patch:
        patch.setattr(ingest.consumer, "_partitions", [("clicks", 0)])
        ingest.step(0)
    list(prune_expired(deployment))
    while ingest.step(0):
        pass
    assert any(
        context == hash_query("late") for context, _ in scan_edges(deployment.store, BY_CONTEXT)
    )
