"""What a deployment discloses, on real servers: hidden videos, blocked terms and raw ids."""

import json
from urllib.request import urlopen

import pytest
import redis

from coclick.store.tables.edges import BY_CONTEXT, scan_edges
from tests.support.cli import run_expecting_error, wait_until
from tests.support.data import get_added_tags, parse_results

CHEAP_SETTINGS = {"COCLICK_METHOD": "coclick+wn", "COCLICK_MIN_SCORE": 0}


def start_workers(cluster, *arguments, **variables):
    process = cluster.start_process("run", *arguments, **CHEAP_SETTINGS | variables)
    process.wait_for_log("started")
    return process


def test_hidden_videos_blocked_terms_and_raw_ids_are_not_disclosed(cluster, tmp_path):
    workers = start_workers(cluster)
    videos = [{"video": v, "title": f"title of {v}", "tags": ["halo"]} for v in ("open", "secret")]
    cluster.produce_rows("videos", videos)
    clicks = [{"video": "open", "query": "halo-leak", "user": f"raw-id-{n}"} for n in range(30)]
    clicks = [click | {"time": f"2026-01-{n + 1:02}"} for n, click in enumerate(clicks)]
    cluster.produce_rows("clicks", [*clicks, {"user": "raw-id-rejected"}])
    results = cluster.converge_and_get_results()
    assert results["open"]["search_terms"] == ["halo-leak"]
    assert "visible" not in results["secret"]

    cluster.produce_rows("videos", [videos[1] | {"visible": False}])
    cluster.run_command("block", "--term", "halo leak")
    wait_until(lambda: cluster.read_results()["secret"].get("visible") is False)
    wait_until(lambda: not cluster.read_results()["open"]["search_terms"])
    assert parse_results(cluster.run_command("export").stdout).keys() == {"open"}
    cluster.run_command("export", "--output", table := tmp_path / "tags.csv")
    assert "secret" not in table.read_text()
    cluster.run_command("export", "--include-hidden", "--output", table)
    header, *rows = (line.lower().split(",") for line in table.read_text().splitlines())
    assert [(row[0], row[header.index("visible")]) for row in rows] == [
        ("open", "true"),
        ("secret", "false"),
    ]
    cluster.produce_rows("videos", [videos[1]])
    wait_until(lambda: "visible" not in cluster.read_results()["secret"])

    client = redis.from_url(cluster.env["COCLICK_REDIS"])
    stored = [
        client.hgetall(key) for key in client.scan_iter(f"{cluster.namespace}:*", _type="hash")
    ]
    topics = "triplets", "touched", "tags", "control", "joined", "sent"
    stored += [cluster.read_records(topic) for topic in topics]
    stored += [workers.output, *(path.read_bytes() for path in (tmp_path / "cache").iterdir())]
    assert "raw-id" not in repr(stored)
    rejects_topic = cluster.get_topic_name("rejects")
    assert len(cluster.read_records("rejects")) == 1
    config = cluster.log.get_topic_configs([rejects_topic])[rejects_topic]
    assert config["retention.ms"] == str(3 * 86_400_000)


@pytest.mark.parametrize("rebuild", ["with another hash key", "in another namespace"])
def test_erasures_and_blocks_survive_a_rebuild(cluster, rebuild):
    cluster.env["COCLICK_HASH_KEY"] = "first"
    workers = start_workers(cluster)
    cluster.produce_rows("videos", [{"video": "a", "tags": ["halo", "leak"]}])
    cluster.produce_rows("clicks", [{"video": v, "user": u} for v in "ab" for u in ("ann", "bob")])
    cluster.run_command("forget", "--user", "ann")
    cluster.run_command("block", "leak")
    workers.stop()
    if rebuild == "with another hash key":
        cluster.env["COCLICK_HASH_KEY"] = "second"
        assert "delete the namespace's keys" in run_expecting_error("ingest", env=cluster.env)
        cluster.clear_store()
        assert "COCLICK_PREVIOUS_HASH_KEY" in run_expecting_error("ingest", env=cluster.env)
        cluster.env["COCLICK_PREVIOUS_HASH_KEY"] = "first"
    else:
        for name in ("clicks", "videos", "control"):
            cluster.env[f"COCLICK_{name.upper()}_TOPIC"] = cluster.get_topic_name(name)
        cluster.env["COCLICK_NAMESPACE"] = cluster.namespace = f"{cluster.namespace}-new"
    start_workers(cluster)
    assert get_added_tags(cluster.converge_and_get_results()["b"]) == ["halo"]
    assert len({context for context, _ in scan_edges(cluster.store, BY_CONTEXT)}) == 1


def test_readers_use_and_follow_the_workers_settings(cluster, tmp_path):
    (concepts := tmp_path / "concepts.txt").write_text("halo\n")
    arguments = "--encoder", "none", "--concepts", concepts, "--only-concepts"
    workers = start_workers(cluster, *arguments, COCLICK_METHOD="blend")
    cluster.produce_rows("videos", [{"video": "a", "tags": ["halo", "leak"]}])
    cluster.produce_rows("clicks", [{"video": video, "user": "ann"} for video in "ab"])
    assert get_added_tags(cluster.converge_and_get_results()["b"]) == ["halo"]
    concepts.unlink()
    server = cluster.start_process("serve", "--listen", "127.0.0.1:0")

    def read_explained_tags(url):
        with urlopen(f"{url}api/video?id=b") as response:
            return sorted(tag["tag"] for tag in json.load(response)["tags"])

    assert read_explained_tags(server.wait_for_log(r"serving on (\S+)\n")[1]) == ["halo"]
    workers.stop()
    start_workers(cluster)
    cluster.get_status("--settled")
    url = server.wait_for_log(r"(?s)restarting.*serving on (\S+)\n")[1]
    assert read_explained_tags(url) == ["halo", "leak"]
