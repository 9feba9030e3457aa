"""Invalid records go to the rejects topic. A topic in an unreadable format is paused instead."""

import json

import msgpack
import pytest

from coclick.errors import UnavailableError
from coclick.events import limits
from coclick.messaging.protocol import Message
from coclick_workers.ingest.circuit_breaker import FAILURE_THRESHOLD, INITIAL_FAILURE_THRESHOLD
from tests.inputs.ingestion import RawInputPipeline

VALID_RECORD = b'{"video": "v1", "query": "halo"}'
AVRO_RECORD = b"\0\0\0\0\x07\x04v1\x08halo"


def get_logged_errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]


def test_a_reject_has_its_reason_origin_and_payload():
    pipeline, oversize = RawInputPipeline(), VALID_RECORD.ljust(limits.MAX_RECORD_BYTES + 1)
    mixed = msgpack.packb([json.loads(VALID_RECORD), {"video": "v1", "user": "u", "count": -1}])
    pipeline.send_raw(VALID_RECORD, b"{", mixed, oversize, b'{"query": "halo"}', None, VALID_RECORD)
    rejects = pipeline.read_rejects()
    assert [
        (reject["reason"], reject["offset"], reject["index"], reject["payload"])
        for reject in rejects
    ] == [
        ("undecodable", 1, None, b"{"),
        ("bad_value", 2, 1, b'{"video":"v1","user":"u","count":-1}'),
        ("over_limit", 3, None, oversize[: 2**18]),
        ("missing_field", 4, None, b'{"query": "halo"}'),
        ("undecodable", 5, None, b""),
    ]
    assert {(reject["topic"], reject["partition"]) for reject in rejects} == {("coclick.clicks", 0)}
    assert (
        pipeline.read_totals().clicks,
        pipeline.read_totals().rejected,
        pipeline.get_committed_offset(),
    ) == (3, 5, 7)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (AVRO_RECORD, "schema registry (Avro or Protobuf)"),
        (b"\n\x02v1\x12\x04halo", "neither JSON nor MessagePack"),
        (b'{"doc": "v1", "q": "halo"}', "fields found: 'doc', 'q'"),
    ],
)
def test_unreadable_topic_pauses_with_one_error_and_others_continue(record, cause, caplog):
    pipeline = RawInputPipeline()
    for _ in range(3):
        pipeline.send_raw(*[record] * INITIAL_FAILURE_THRESHOLD)
    pipeline.send_videos({"video": "v1"})
    [message] = get_logged_errors(caplog)
    assert "coclick.clicks is paused" in message
    assert cause in message
    assert (
        pipeline.read_rejects(),
        pipeline.get_committed_offset(),
        pipeline.read_totals().videos,
    ) == (
        [],
        0,
        1,
    )


def test_skipped_events_do_not_hide_a_wrong_mapping(caplog):
    pipeline = RawInputPipeline(field=("video=dco",), where=("type=click",))
    pipeline.send_clicks(
        *[{"type": kind, "doc": "v1", "q": "halo"} for kind in ("click", "view")] * 50
    )
    assert (len(get_logged_errors(caplog)), pipeline.read_rejects()) == (1, [])


def test_invalid_records_among_valid_ones_never_pause(caplog):
    pipeline = RawInputPipeline()
    pipeline.send_raw(*[AVRO_RECORD] * (INITIAL_FAILURE_THRESHOLD - 1))
    for _ in range(3):
        pipeline.send_raw(VALID_RECORD)
        pipeline.send_raw(*[AVRO_RECORD] * (FAILURE_THRESHOLD - 1))
    assert get_logged_errors(caplog) == []
    assert len(pipeline.read_rejects()) == INITIAL_FAILURE_THRESHOLD - 1 + 3 * (
        FAILURE_THRESHOLD - 1
    )
    pipeline.send_raw(AVRO_RECORD)
    assert len(get_logged_errors(caplog)) == 1


def test_records_past_a_limit_never_pause(caplog):
    pipeline = RawInputPipeline()
    pipeline.send_clicks(
        *[{"video": "v1", "query": "x" * (limits.MAX_QUERY_CHARS + 1)}] * FAILURE_THRESHOLD
    )
    assert (get_logged_errors(caplog), len(pipeline.read_rejects())) == ([], FAILURE_THRESHOLD)


def test_redelivered_invalid_records_count_once_towards_the_threshold(caplog):
    def raise_unavailable(messages):
        raise UnavailableError("Kafka is down")

    pipeline = RawInputPipeline()
    pipeline.send_clicks({"video": "v1", "query": "halo"})
    pipeline.log.send([Message(pipeline.topics.clicks[0], AVRO_RECORD)] * 10)
    pipeline.log.send = raise_unavailable
    for _ in range(FAILURE_THRESHOLD // 10 + 1):
        pipeline.ingest.consumer.rewind()
        with pytest.raises(UnavailableError):
            pipeline.drain_worker(pipeline.ingest)
    assert get_logged_errors(caplog) == []


def test_a_burst_that_ends_is_rejected_and_nothing_after_it_is_lost(caplog):
    pipeline = RawInputPipeline()
    pipeline.send_raw(*[AVRO_RECORD] * 6000)
    pipeline.send_raw(AVRO_RECORD, AVRO_RECORD, VALID_RECORD)
    pipeline.send_raw(VALID_RECORD)
    assert len(get_logged_errors(caplog)) == 1
    assert [reject["offset"] for reject in pipeline.read_rejects()] == list(range(6002))
    assert (pipeline.read_totals().clicks, pipeline.get_committed_offset()) == (2, 6004)
