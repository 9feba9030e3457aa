"""The `Log` contract, run against the in-memory and Kafka backends."""

import secrets
import time
from contextlib import closing

import pytest

from coclick.messaging.kafka.connection import Connection
from coclick.messaging.kafka.log import KafkaLog
from coclick.messaging.memory import MemoryLog
from coclick.messaging.protocol import MAX_POLL_RECORDS, Message, list_partitions, read_to_end
from tests.support.cli import wait_until


@pytest.fixture(params=["memory", "kafka"], scope="module")
def log(request):
    if request.param == "memory":
        yield MemoryLog()
        return
    with closing(KafkaLog(Connection(request.getfixturevalue("kafka").address))) as log:
        yield log


@pytest.fixture
def topic(log):
    log.create_topic(name := secrets.token_hex(4), 2, {})
    return name


def send_records(log, topic, count, partition=0):
    return log.send([Message(topic, b"%d" % n, partition=partition) for n in range(count)])


def wait_for_batches(consumer):
    return wait_until(lambda: consumer.poll(0.1))


def test_create_topic_is_idempotent_and_describe_does_not_create(log, topic):
    before = log.describe_topics([topic, "missing"])
    log.create_topic(topic, 5, {})
    assert log.describe_topics([topic, "missing"]) == before
    assert list_partitions(log, topic, "missing") == [(topic, 0), (topic, 1)]


def test_records_round_trip(log, topic):
    sent = [
        Message(topic, b"\0\xff", b"key", 1, [("name", b"value")]),
        Message(topic, None, b"key", 1),
        Message(topic, b"", None, 1),
    ]
    assert log.send(sent) == [0, 1, 2]
    records = [record for batch in read_to_end(log, {(topic, 1): 0}) for record in batch.records]
    assert [(record.value, record.key, list(record.headers)) for record in records] == [
        (message.value, message.key, list(message.headers)) for message in sent
    ]
    partitions = list_partitions(log, topic)
    assert log.get_start_offsets(partitions) == {(topic, 0): 0, (topic, 1): 0}
    assert log.get_end_offsets(partitions) == {(topic, 0): 0, (topic, 1): 3}


def test_equal_keys_go_to_one_partition(log, topic):
    assert log.send([Message(topic, b"", b"key")] * 20) == list(range(20))


def test_batches_are_bounded_and_contiguous(log, topic):
    send_records(log, topic, MAX_POLL_RECORDS + 100)
    batches = list(read_to_end(log, {(topic, 0): 7}))
    assert [batch.start for batch in batches] == [7] + [batch.end for batch in batches[:-1]]
    assert max(len(batch.records) for batch in batches) <= MAX_POLL_RECORDS
    offsets = [record.offset for batch in batches for record in batch.records]
    assert offsets == list(range(7, MAX_POLL_RECORDS + 100))


def test_get_offset_for_time(log, topic):
    send_records(log, topic, 3)
    time.sleep(0.01)
    midpoint_ms = time.time_ns() // 10**6
    assert log.get_offset_for_time((topic, 0), midpoint_ms) == 3
    send_records(log, topic, 2)
    offsets = [
        log.get_offset_for_time((topic, 0), timestamp)
        for timestamp in (1, midpoint_ms, 2 * midpoint_ms)
    ]
    assert offsets == [0, 3, 5]


def test_group_member_starts_at_resolved_offset_not_committed_offset(log, topic):
    send_records(log, topic, 10)
    start_offsets = {(topic, 0): 4, (topic, 1): 0}
    with closing(log.subscribe(topic, [topic], start_offsets.get)) as consumer:
        assert [(batch.start, batch.end) for batch in wait_for_batches(consumer)] == [(4, 10)]
        assert log.get_committed_offsets(topic) == {}
        assert consumer.commit({(topic, 0): 10})
        assert log.get_committed_offsets(topic) == {(topic, 0): 10}
        consumer.seek((topic, 0), 8)
        assert wait_for_batches(consumer)[0].records[0].value == b"8"
        epoch, start_offsets[topic, 0] = consumer.epoch, 2
        consumer.rewind()
        assert wait_for_batches(consumer)[0].records[0].value == b"2"
        assert consumer.epoch > epoch
        assert consumer.positions == {(topic, 0): 10, (topic, 1): 0}


def test_out_of_range_position_is_resolved_again(log, topic):
    send_records(log, topic, 3)
    offsets = iter([99, 1])
    with closing(log.assign([(topic, 0)], lambda _: next(offsets))) as consumer:
        assert wait_for_batches(consumer)[0].start == 1
