"""Input from third-party producers, and coclick's own producer during an outage."""

import json
import os
import signal
from contextlib import closing

import kafka
import pytest

from coclick.errors import UnavailableError
from coclick.messaging.protocol import Message
from tests.support.cli import wait_until


def test_every_codec_counts_and_no_aborted_transaction_does(cluster):
    def create_producer(**options):
        return closing(
            kafka.KafkaProducer(bootstrap_servers=cluster.env["COCLICK_KAFKA"], **options)
        )

    def send(client, count):
        value = json.dumps({"video": "v", "query": "long enough to shrink " * 9, "count": count})
        client.send(cluster.get_topic_name("clicks"), value.encode(), partition=0).get(30)

    worker = cluster.start_process("run", "--method", "coclick+wn", "--trust-click-counts")
    worker.wait_for_log("ingest: started")
    for codec in (None, "gzip", "snappy", "lz4", "zstd"):
        with create_producer(compression_type=codec) as client:
            send(client, 1)
    with create_producer(transactional_id=cluster.namespace) as client:
        client.init_transactions()
        # The last record is aborted, so the end is reached only by stepping over it.
        for count, end in ((1000, "abort"), (10, "commit"), (100, "abort")):
            client.begin_transaction()
            send(client, count)
            getattr(client, f"{end}_transaction")()
    cluster.wait_for_click_count(15)
    status = cluster.get_status("--wait")
    assert (status["clicks"], status["rejected"], status["lag"]["ingest"]) == (15, 0, 0)


def test_a_send_that_fails_with_records_still_queued_is_an_outage(cluster, kafka):
    log, known, unknown = (
        cluster.log,
        cluster.get_topic_name("known"),
        cluster.get_topic_name("unknown"),
    )
    log.create_topic(known, 1, {})
    log.send([Message(known, b"first")])
    # The second record then waits only for its topic's metadata, and not for long.
    producer, log._producer._size_limits[unknown] = (
        log._producer._client,
        log.get_max_value_bytes(known),
    )
    producer.config["max_block_ms"] = 500
    os.kill(kafka.pid, signal.SIGSTOP)
    try:
        with pytest.raises(UnavailableError):
            log.send([Message(known, b"queued"), Message(unknown, b"never")])
        wait_until(lambda: not producer._sender.is_alive(), 20)
    finally:
        os.kill(kafka.pid, signal.SIGCONT)
    assert log.send([Message(known, b"again")])
