"""Run the examples against real Debezium, Kafka Connect, PostgreSQL and OpenSearch servers."""

import json
import random
import sys

import psycopg
import pytest
import requests

from coclick.events.records import Video
from coclick.formats.parsing.parser import Parser
from coclick.formats.parsing.payloads import parse_record
from coclick.messaging.protocol import Message
from tests.inputs.databases import KafkaConnect, OpenSearch, Postgres, run_database
from tests.support.cli import wait_until
from tests.support.data import ROOT
from tests.support.programs import run_server

EXAMPLES = ROOT / "examples"
# Large enough to be TOASTed, so Debezium omits them from updates that do not change them.
MANY_TAGS = [random.Random(number).randbytes(40).hex() for number in range(100)]
TABLE = """
    CREATE TABLE videos (
        id text PRIMARY KEY, title text NOT NULL, tags text[], auto_tags text[],
        updated_at timestamp NOT NULL DEFAULT '2026-01-05 10:00:00.123456'
    )
"""
# Connector settings for Debezium's other common message formats, by topic prefix.
FORMAT_CONFIGS = {
    "bare": "key.converter={json}\nvalue.converter={json}\n"
    "key.converter.schemas.enable=false\nvalue.converter.schemas.enable=false",
    "flat": "key.converter=org.apache.kafka.connect.storage.StringConverter\ntransforms=flat\n"
    "transforms.flat.type=io.debezium.transforms.ExtractNewRecordState\n"
    "transforms.flat.delete.tombstone.handling.mode=rewrite-with-tombstone",
}


def start_example_consumer(cluster, example, target):
    command = [sys.executable, EXAMPLES / example]
    return cluster.start_process(
        cluster.env["COCLICK_KAFKA"], cluster.get_topic_name("tags"), target, command=command
    )


@pytest.fixture
def table(cluster, tmp_path):
    """A table whose changes Debezium sends to three topics, in three formats."""
    with run_database(Postgres) as server, psycopg.connect(server.url, autocommit=True) as table:
        table.execute(TABLE)
        table.execute("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
        rows = [("v1", ["rye"]), ("v2", []), ("v3", ["withdrawn"]), ("long", MANY_TAGS)]
        table.cursor().executemany("INSERT INTO videos VALUES (%s, 'Bread', %s)", rows)
        connectors = []
        for name, extra_config in {"full": "", **FORMAT_CONFIGS}.items():
            cluster.log.create_topic(cluster.get_topic_name(f"{name}.public.videos"), 1, {})
            connectors.append(
                (EXAMPLES / "debezium.properties").read_text()
                + f"name={name}\nslot.name={name}\ntopic.prefix={cluster.get_topic_name(name)}\n"
                + f"database.port={server.port}\n"
                + extra_config.format(json="org.apache.kafka.connect.json.JsonConverter")
            )
        with run_server(
            KafkaConnect(tmp_path / "connect", cluster.env["COCLICK_KAFKA"], *connectors)
        ):
            for name in FORMAT_CONFIGS:
                wait_until(
                    lambda name=name: len(cluster.read_records(f"{name}.public.videos")) == 4
                )
            yield table, server.url


def test_from_postgres_through_debezium_and_back(cluster, table):
    table, url = table
    cluster.env["COCLICK_VIDEOS_TOPIC"] = cluster.get_topic_name("full.public.videos")
    cluster.start_process("run", "--method", "coclick+wn").wait_for_log("started")
    cluster.produce_rows(
        "clicks", [{"query": "bread", "video": v} for v in ("v1", "v2", "v3", "\0")]
    )
    consumer = start_example_consumer(cluster, "sync_postgres.py", url)

    def read_added_tags():
        return sorted(
            table.execute("SELECT auto_tags FROM videos WHERE id = 'v2'").fetchone()[0] or []
        )

    wait_until(lambda: read_added_tags() == ["rye", "withdrawn"])
    table.execute("UPDATE videos SET title = 'Edited' WHERE id = 'long'")
    table.execute("DELETE FROM videos WHERE id = 'v3'")
    wait_until(lambda: read_added_tags() == ["rye"])
    assert consumer.stop() == 0

    results = cluster.converge_and_get_results()
    assert {tag["tag"] for tag in results["long"]["tags"]} == set(MANY_TAGS)
    assert ("v3" in results, cluster.get_status()["rejected"]) == (False, 0)

    def read_videos(format_name):
        records = cluster.read_records(f"{format_name}.public.videos")
        return [parse_record(Parser("videos"), record.key, record.value)[0] for record in records]

    full = read_videos("full")
    assert full[0] == Video("v1", "Bread", tags=("rye",), updated=1767607200123)
    assert full.count(Video("v3", deleted=True)) == 2
    assert [video.unchanged for video in full if video.title == "Edited"][-1] == ("tags",)
    wait_until(lambda: read_videos("bare") == read_videos("flat") == read_videos("full"))


def test_opensearch_gets_partial_updates(cluster):
    def publish_result(video, *tags):
        tag_rows = [{"tag": tag, "given": tag == "own"} for tag in tags]
        value = json.dumps({"tags": tag_rows}).encode() if tags else None
        cluster.log.send([Message(cluster.get_topic_name("tags"), value, video.encode())])

    cluster.log.create_topic(cluster.get_topic_name("tags"), 1, {})
    with run_database(OpenSearch) as server:
        index = f"{server.url}/videos"
        requests.put(f"{index}/_doc/v1", json={"title": "Rye"}).raise_for_status()

        def read_document():
            return requests.get(f"{index}/_source/v1").json()

        for video in ("unlisted", "x" * 600, "v1"):
            publish_result(video, "own", 'pâte "brisée"')
        consumer = start_example_consumer(cluster, "sync_opensearch.py", index)
        wait_until(lambda: read_document() == {"title": "Rye", "auto_tags": ['pâte "brisée"']})
        publish_result("v1")
        wait_until(lambda: read_document() == {"title": "Rye", "auto_tags": None})
        assert requests.get(f"{index}/_doc/unlisted").status_code == 404
        assert consumer.stop() == 0
