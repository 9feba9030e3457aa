"""Upgrading on real servers, from state that earlier releases' own workers wrote."""

import os
import signal

import kafka
import msgspec
import numpy as np
from kafka.admin import ConfigResource

from coclick.events.identity import QUERY_BIT, hash_video_id
from coclick.events.records import Click
from coclick.messaging.protocol import list_partitions, read_to_end
from coclick.store.migrations import lifecycle
from coclick.store.primitives import scan_pages
from coclick.store.tables import manifests
from coclick.store.tables.edges import BY_CONTEXT, scan_edges
from tests.support.cli import run_coclick, run_expecting_error, wait_until
from tests.support.data import get_added_tags, get_tags_by_video, write_jsonl
from tests.support.old_release import extract_old_release

FILE_CLICKS = [Click("v0001", f"logged {n}") for n in range(300)]


def test_state_survives_without_the_input_and_old_workers_are_fenced(cluster, sample, tmp_path):
    old_env = cluster.env | extract_old_release(tmp_path)
    workers = [cluster.start_process(name, **old_env) for name in ("ingest", "learn", "retag")]
    for worker in workers:
        worker.wait_for_log("started")
    videos = [msgspec.to_builtins(video) for video in sample.videos]
    cluster.produce_rows("videos", [*videos, {"video": "gone", "deleted": True}])
    cluster.produce_rows(
        "clicks", [msgspec.structs.replace(click, time=None) for click in sample.clicks]
    )
    cluster.produce_rows("clicks", [{"video": "v0002", "query": "one sitting", "count": 10}])
    run_coclick(
        "send", "--clicks", write_jsonl(tmp_path / "log.jsonl", FILE_CLICKS[:130]), env=old_env
    )
    run_coclick("block", "music", env=old_env)
    run_coclick("forget", "--user", "ann", env=old_env)
    run_coclick("status", "--settled", "--timeout", 240, env=old_env)
    clicks = msgspec.json.decode(run_coclick("status", "--json", env=old_env).stdout)["clicks"]
    before = cluster.read_results()
    assert "start this release's workers" in run_expecting_error("block", "x", env=cluster.env)
    with kafka.KafkaAdminClient(bootstrap_servers=cluster.env["COCLICK_KAFKA"]) as admin:
        ends = cluster.log.get_end_offsets(
            list_partitions(cluster.log, *map(cluster.get_topic_name, ("clicks", "videos")))
        )
        admin.delete_records(
            {kafka.TopicPartition(*partition): end for partition, end in ends.items()}
        )

    # The old ingest is paused during the migration, and resumes with uncounted clicks.
    os.kill(workers[0].popen.pid, signal.SIGSTOP)
    cluster.produce_rows("clicks", [{"video": "v0001", "query": "meanwhile", "count": 7}])
    for name in ("retag", "retag"):
        cluster.start_process(name).wait_for_log("started")
    assert not lifecycle.is_migration_pending(cluster.store)
    os.kill(workers[0].popen.pid, signal.SIGCONT)
    wait_until(lambda: not any(worker.is_alive for worker in workers))
    assert "has format 3" in run_expecting_error("ingest", env=old_env)
    cluster.start_process("ingest", "--trust-click-counts")
    cluster.wait_for_click_count(clicks + 7)
    assert get_tags_by_video(cluster.read_results()) == get_tags_by_video(before)

    cluster.start_process("learn")
    grown = cluster.run_command(
        "send", "--clicks", write_jsonl(tmp_path / "log.jsonl", FILE_CLICKS)
    )
    assert "170 new rows, 130 seen before" in grown.stderr
    cluster.produce_rows(
        "clicks", [{"video": "gone", "user": "ann"}, {"video": "gone", "user": "bob"}]
    )
    rows = [
        video | {"tags": [tag["tag"] for tag in before[video["video"]]["tags"]]} for video in videos
    ]
    cluster.produce_rows("videos", rows)
    status, after = cluster.get_status("--settled"), cluster.read_results()
    assert (status["clicks"], status["videos"]) == (clicks + 7 + 170 + 2, len(videos))
    assert (
        status["echoes"] == sum(len(get_added_tags(before[video["video"]])) for video in videos) > 0
    )
    assert after.keys() == before.keys()
    assert "one sitting" in after["v0002"]["search_terms"]
    assert not any("music" in get_added_tags(result) for result in after.values())
    deleted_video_edges = [
        entry
        for _, entry in scan_edges(cluster.store, BY_CONTEXT)
        if entry.peer == hash_video_id("gone")
    ]
    assert len(deleted_video_edges) == 1
    with kafka.KafkaAdminClient(bootstrap_servers=cluster.env["COCLICK_KAFKA"]) as admin:
        [config] = admin.describe_configs(
            [ConfigResource("topic", cluster.get_topic_name("tags"))]
        )["topic"].values()
    assert config["max.compaction.lag.ms"]["value"] == "604800000"
    assert config["cleanup.policy"]["value"] == "compact"


def test_a_pin_and_the_results_survive_the_upgrade_from_0_2_0(cluster, sample, tmp_path):
    old_env = cluster.env | extract_old_release(tmp_path, "0.2.0") | {"COCLICK_ENCODER": "none"}
    (old := cluster.start_process("run", **old_env)).wait_for_log("started")
    cluster.produce_rows("videos", sample.videos)
    cluster.produce_rows("clicks", sample.clicks)
    status = run_coclick("status", "--json", "--settled", "--timeout", 400, env=old_env).stdout
    pinned_id = msgspec.json.decode(status)["model"]["id"]
    run_coclick("pin", pinned_id, env=old_env)
    before = cluster.read_results()
    end_offsets = cluster.log.get_end_offsets(
        list_partitions(cluster.log, cluster.get_topic_name("tags"))
    )

    cluster.start_process("run").wait_for_log("started")
    wait_until(lambda: not old.is_alive)
    status, after = cluster.get_status("--settled"), cluster.read_results()
    assert status["model"].items() >= {"id": pinned_id, "pinned": True}.items()
    assert (status["clicks"], status["problems"]) == (len(sample.clicks), [])
    assert after.keys() == before.keys()
    published = [r.value for batch in read_to_end(cluster.log, end_offsets) for r in batch.records]
    assert {msgspec.json.decode(value)["model"] for value in published} == {pinned_id}
    added = [
        tag in sample.truth[v] for v, result in after.items() for tag in get_added_tags(result)
    ]
    assert sum(added) > 0.9 * len(added) > 0
    visitor_keys = {key for key, _ in scan_edges(cluster.store, BY_CONTEXT) if not key & QUERY_BIT}
    pages = scan_pages(cluster.store, 0, manifests.TABLE)
    stored = b"".join(value for page in pages for value in page.values())
    # The blend that is now in use is checked too, at every alignment.
    words = [np.frombuffer(stored, "<i8", len(stored) // 8 - 1, offset) for offset in range(8)]
    assert visitor_keys
    assert not visitor_keys.intersection(np.concatenate(words).tolist())
