"""Third-party clients as producers and consumers: kcat and the example consumer."""

import base64
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from jsonschema import validate

from coclick.formats.writers.json_schemas import build_schemas
from tests.support.cli import wait_until
from tests.support.cluster import Cluster
from tests.support.data import ROOT
from tests.support.programs import require_program

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
VIDEOS = [
    {"video": "tagged", "title": "Halo 4 glitch", "tags": ["Xbox", "vidéo"]},
    {"video": "bare", "title": "Watch this"},
    {"video": "döömed", "title": "And this"},
]


class Kcat:
    def __init__(self, cluster):
        self._cluster = cluster
        self._command = [require_program("kcat", debian="kcat"), "-b", cluster.env["COCLICK_KAFKA"]]

    def _run_kcat(self, name, *options, input=None):
        command = [*self._command, "-t", self._cluster.get_topic_name(name), *options]
        return subprocess.check_output(command, input=input, encoding="utf-8", timeout=60)

    def produce(self, name, lines, *options):
        self._run_kcat(name, "-P", *options, input="".join(f"{line}\n" for line in lines))

    def consume(self, name):
        """Return the topic's `(key, value)` pairs. A tombstone's value is None."""
        lines = self._run_kcat(name, "-C", "-e", "-q", "-f", r"%k\t%s\n").splitlines()
        pairs = (line.split("\t") for line in lines)
        return [(key, json.loads(value) if value else None) for key, value in pairs]


@pytest.fixture(scope="module")
def kcat_cluster(kafka, redis_server, tmp_path_factory):
    """A running deployment whose only input came from kcat."""
    directory = tmp_path_factory.mktemp("site")
    with closing(Cluster(kafka.address, redis_server.url, directory)) as cluster:
        kcat = Kcat(cluster)
        worker = cluster.start_process("run", "--method", "coclick+wn", "--dimensions", 8)
        worker.wait_for_log("started")
        kcat.produce(
            "videos", (f"{video['video']}\t{json.dumps(video)}" for video in VIDEOS), "-K\t"
        )
        for codec in CODECS:
            clicks = [
                {"video": video["video"], "query": "halo glitch", "user": f"{codec}{n}"}
                for video in VIDEOS
                for n in range(10)
            ]
            kcat.produce("clicks", map(json.dumps, clicks), "-z", codec)
        kcat.produce("clicks", ['{"query": "no video"}'])
        cluster.get_status("--wait")
        yield cluster


def test_every_codec_is_read(kcat_cluster):
    assert kcat_cluster.get_status()["clicks"] == len(CODECS) * len(VIDEOS) * 10


def test_results_are_keyed_by_video_and_follow_their_schema(kcat_cluster):
    records = [(key, result) for key, result in Kcat(kcat_cluster).consume("tags") if result]
    for key, result in records:
        validate(result, build_schemas()["tags"])
        assert result["video"] == key
    bare = dict(records)["bare"]
    assert {tag["tag"] for tag in bare["tags"] if not tag["given"]} == {"Xbox", "vidéo"}
    assert bare["search_terms"] == ["halo glitch"]


def test_a_reject_follows_its_schema_and_holds_the_record(kcat_cluster):
    ((_, reject),) = Kcat(kcat_cluster).consume("rejects")
    validate(reject, build_schemas()["rejects"])
    assert (reject["reason"], reject["topic"]) == (
        "missing_field",
        kcat_cluster.get_topic_name("clicks"),
    )
    assert base64.b64decode(reject["payload"]) == b'{"query": "no video"}'


def test_example_syncs_one_column_and_tombstone_clears_only_that_column(kcat_cluster, tmp_path):
    path, example = tmp_path / "site.db", ROOT / "examples" / "sync_table.py"
    with closing(sqlite3.connect(path, timeout=60)) as database:
        database.execute("CREATE TABLE videos (id PRIMARY KEY, title, auto_tags)")
        database.executemany("INSERT INTO videos VALUES (:video, :title, NULL)", VIDEOS)
        database.commit()

        def read_added_tags():
            rows = database.execute("SELECT id, auto_tags FROM videos")
            return {video: tags and set(json.loads(tags)) for video, tags in rows}

        both_tags = {"Xbox", "vidéo"}
        servers = kcat_cluster.env["COCLICK_KAFKA"]
        consumer = kcat_cluster.start_process(
            servers, kcat_cluster.get_topic_name("tags"), path, command=[sys.executable, example]
        )
        wait_until(
            lambda: read_added_tags() == {"tagged": set(), "bare": both_tags, "döömed": both_tags}
        )
        Kcat(kcat_cluster).produce("videos", ["döömed\t"], "-K\t", "-Z")
        wait_until(
            lambda: read_added_tags() == {"tagged": set(), "bare": both_tags, "döömed": None}
        )
        titles = dict(database.execute("SELECT id, title FROM videos"))
    assert consumer.stop() == 0
    assert titles == {video["video"]: video["title"] for video in VIDEOS}
