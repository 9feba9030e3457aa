"""Ingest from externally created topics, on a real Kafka broker."""

import os
from contextlib import closing

from kafka import KafkaProducer

from coclick.events import limits
from coclick.store.tables import counts
from tests.inputs.ingestion import decode_rejects, read_query_weights, wait_until_ingested
from tests.support.cli import wait_until


def test_a_wrong_mapping_pauses_and_the_right_one_then_counts_everything(cluster):
    rows = [
        {"act": act, "doc": {"id": "v1"}, "term": "halo", "who": number}
        for number in range(1, 16)
        for act in ("play", "hover")
    ]
    cluster.log.create_topic(cluster.get_topic_name("clicks"), 1, {})
    cluster.produce_rows("clicks", rows * 10)
    other_options = ["--field", "query=term", "--field", "user=who", "--where", "act=play"]
    misconfigured = cluster.start_process("ingest", "--field", "video=doc.sku", *other_options)
    misconfigured.wait_for_log(
        r"is paused.*no value for video \(fields found: 'act', 'doc', 'term', 'who'\)"
    )
    wait_until(lambda: misconfigured.read_metric("coclick_topic_paused") == 1)
    assert misconfigured.stop() == 0
    assert misconfigured.output.count("is paused") == 1

    cluster.start_process("ingest", "--field", "video=doc.id", *other_options)
    wait_until_ingested(cluster)
    totals = counts.read_totals(cluster.store)
    assert (totals.clicks, totals.passed_over, totals.rejected) == (150, 150, 0)
    assert read_query_weights(cluster.store, "v1") == {"halo": 15}
    assert cluster.read_records("rejects") == []


def test_a_record_too_large_for_the_rejects_topic_does_not_stall_its_partition(cluster):
    topic, max_message_bytes = cluster.get_topic_name("clicks"), 2 * limits.MAX_RECORD_BYTES
    cluster.log.create_topic(topic, 1, {"max.message.bytes": str(max_message_bytes)})
    large_values = [
        os.urandom(limits.MAX_RECORD_BYTES + 1),
        b"\0" + os.urandom(limits.MAX_RECORD_BYTES // 2),
    ]
    servers = cluster.env["COCLICK_KAFKA"]
    with closing(
        KafkaProducer(bootstrap_servers=servers, max_request_size=max_message_bytes)
    ) as producer:
        for value in (*large_values, b'{"video": "v1", "query": "halo"}'):
            producer.send(topic, value).get(60)
    cluster.start_process("ingest")
    wait_until_ingested(cluster)
    assert read_query_weights(cluster.store, "v1") == {"halo": 1}
    assert [
        (reject["reason"], reject["topic"], reject["offset"], reject["payload"])
        for reject in decode_rejects(cluster.read_records("rejects"))
    ] == [
        ("over_limit", topic, 0, large_values[0][: 2**18]),
        ("undecodable", topic, 1, large_values[1][: 2**18]),
    ]
