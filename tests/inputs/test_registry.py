"""Avro, Protobuf and JSON Schema records behind a schema registry."""

from contextlib import closing
from datetime import UTC, datetime

import pytest

from coclick.errors import UnavailableError
from coclick.events.records import Click, Video
from coclick.formats.parsing.payloads import parse_record
from coclick.messaging.protocol import Message
from coclick.store.tables import counts
from coclick_workers.config.parsers import build_parser
from coclick_workers.config.settings import Settings
from tests.inputs.ingestion import read_query_weights, wait_until_ingested
from tests.inputs.registry import FakeRegistry, ProtoClick, ProtoVideo, make_avro_schema
from tests.support.data import get_added_tags

CLICK_TIME_MS = 1767607200000
TIMESTAMP_MICROS = {"type": "long", "logicalType": "timestamp-micros"}


@pytest.fixture
def registry():
    with closing(FakeRegistry()) as server:
        yield server


def build_decoder(url, kind="clicks"):
    parser = build_parser(Settings(schema_registry=url), kind)
    return lambda value, key=None: parse_record(parser, key, value)[0]


def encode_click_in_each_format(registry, video):
    schema = make_avro_schema(
        "Click", video="string", query=["null", "string"], time=TIMESTAMP_MICROS
    )
    row, timestamp = {"video": video, "query": "halo"}, datetime(2026, 1, 5, 10, tzinfo=UTC)
    return [
        registry.encode_avro(schema, row | {"time": timestamp}),
        registry.encode_json({"title": "Click", "type": "object"}, row | {"time": CLICK_TIME_MS}),
        registry.encode_protobuf(ProtoClick(video_id=video, query="halo", time=timestamp)),
    ]


def test_each_format_decodes_the_same_click_and_rejects_a_truncated_record(registry):
    decode = build_decoder(registry.url)
    for record in encode_click_in_each_format(registry, "v1"):
        assert decode(record) == Click("v1", "halo", time=CLICK_TIME_MS)
        assert "does not fit its schema" in decode(record[:-3]).detail
    assert decode(b"\0\0\0\1\0junk").detail == "its schema is not in the registry"
    assert decode(b'{"video": "v1", "query": "halo"}') == Click("v1", "halo")


def test_schema_references_and_key_schemas_are_resolved(registry):
    decode = build_decoder(registry.url, "videos")
    schema = make_avro_schema("Video", id="string", tags={"type": "array", "items": "Tag"})
    row, tag = {"id": "v1", "tags": [{"name": "rye"}]}, make_avro_schema("Tag", name="string")
    assert decode(registry.encode_avro(schema, row, Tag=tag)) == Video("v1", tags=("rye",))
    assert decode(registry.encode_protobuf(ProtoVideo(**row))) == Video(
        "v1", tags=("rye",), visible=False
    )
    for key in (
        registry.encode_avro(make_avro_schema("Key", id="long"), {"id": 3}),
        registry.encode_avro({"type": "long"}, 3),
    ):
        assert decode(None, key) == Video("3", deleted=True)


@pytest.mark.parametrize("status", [401, 404, 503, None])
def test_an_outage_rejects_no_record_and_leaks_no_password(registry, status):
    cached_record, uncached_record, _ = encode_click_in_each_format(registry, "v1")
    decode = build_decoder(registry.url.replace("//", "//user:secret@"))
    decode(cached_record)
    registry.failure_status = status
    if not status:
        registry.close()
    with pytest.raises(UnavailableError, match=r"^the schema registry does not answer \([\w ]+\)$"):
        decode(uncached_record)
    assert decode(cached_record).video == "v1"


def test_through_kafka_an_outage_pauses_and_loses_nothing(cluster, registry):
    worker = cluster.start_process(
        "run", "--method", "coclick+wn", COCLICK_SCHEMA_REGISTRY=registry.url
    )
    worker.wait_for_log("started")
    records = [
        record
        for video in ("v1", "v2", "v3")
        for record in encode_click_in_each_format(registry, video)
    ]
    videos = [ProtoVideo(id="v1", tags=[{"name": "halo"}], visible=True), ProtoVideo(id="v3")]
    cluster.produce_rows("videos", map(registry.encode_protobuf, videos))
    wait_until_ingested(cluster)
    key = registry.encode_avro(make_avro_schema("Key", id="string"), {"id": "v3"})

    registry.failure_status = 503
    cluster.produce_rows("clicks", records * 50)
    cluster.log.send([Message(cluster.get_topic_name("videos"), None, key)])
    worker.wait_for_log("schema registry does not answer")
    assert counts.read_totals(cluster.store).clicks == 0
    registry.failure_status = None

    status = cluster.get_status("--wait")
    assert (status["clicks"], status["rejected"]) == (450, 0)
    assert read_query_weights(cluster.store, "v2") == {"halo": 150}
    assert {
        video: get_added_tags(result)
        for video, result in cluster.converge_and_get_results().items()
    } == {
        "v1": [],
        "v2": ["halo"],
    }
