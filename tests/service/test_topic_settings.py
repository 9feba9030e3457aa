"""Reconciliation of existing topics, and brokers that reject coclick's requests."""

import json
import os
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaConsumer
from kafka.admin import ConfigResource

from coclick.errors import CoclickError, RejectedError
from coclick.messaging.kafka.connection import Connection
from coclick.messaging.kafka.log import KafkaLog
from coclick.messaging.memory import MemoryLog
from coclick.messaging.protocol import Message
from coclick_workers.config.provisioning import RetentionPolicy, TopicSpec, ensure_topics
from coclick_workers.config.settings import Settings
from coclick_workers.config.topics import Topics
from servers import Kafka
from tests.support.cli import run_coclick, run_expecting_error, wait_until
from tests.support.data import write_jsonl
from tests.support.programs import run_server

ONE_WEEK_RETENTION = {
    "cleanup.policy": "delete",
    "retention.ms": "604800000",
    "retention.bytes": "-1",
}


def test_auto_created_topics_are_reconciled(cluster):
    log, topics = cluster.log, Topics(Settings(namespace=cluster.namespace))
    for name in (topics.tags, topics.videos, topics.verdicts, topics.control):
        log.create_topic(name, 1, {})
    log.create_topic(topics.triplets, 1, {"cleanup.policy": "compact"})
    wait_until(lambda: len(topics.find_config_errors(log)) == 5)
    assert topics.ensure_all(log) == 4
    wait_until(lambda: not topics.find_config_errors(log))

    def get_setting(topic, name):
        return log.get_topic_configs([topic])[topic][name]

    assert get_setting(topics.tags, "cleanup.policy") == "compact"
    assert get_setting(topics.tags, "max.compaction.lag.ms") == "604800000"
    assert get_setting(topics.verdicts, "message.timestamp.type") == "LogAppendTime"
    for name in (topics.videos, topics.verdicts, topics.control):
        assert get_setting(name, "retention.ms") == "-1"
    assert log.describe_topics([topics.videos])[topics.videos].partition_count == 4


@pytest.mark.parametrize("used_topic", ["tags", "touched"])
def test_existing_deployment_keeps_its_partition_count(used_topic):
    log, topics = MemoryLog(), Topics(Settings())
    log.create_topic(topics.tags, 1, ONE_WEEK_RETENTION)
    if used_topic == "tags":
        log.send([Message(topics.tags, b"{}", b"v")])
    else:
        log.create_topic(topics.touched, 1, ONE_WEEK_RETENTION)
    assert topics.ensure_all(log) == 1
    assert topics.find_config_errors(log) == []


def test_nonempty_user_named_topic_is_never_compacted():
    log = MemoryLog()
    log.create_topic("orders", 1, ONE_WEEK_RETENTION)
    log.send([Message("orders", b"{}", b"v")])
    with pytest.raises(CoclickError, match=r"orders has cleanup.policy=delete.*policy=compact"):
        Topics(Settings(tags_topic="orders")).ensure_all(log)
    assert log.get_topic_configs(["orders"]) == {"orders": ONE_WEEK_RETENTION}


def test_user_named_inputs_are_not_altered_but_produce_warnings():
    log, topics = MemoryLog(), Topics(Settings(videos_topic="cms", clicks_topic=("web", "app")))
    for name, config in (
        ("cms", ONE_WEEK_RETENTION),
        ("web", ONE_WEEK_RETENTION),
        ("app", {"cleanup.policy": "compact"}),
    ):
        log.create_topic(name, 1, config)
    topics.ensure_all(log)
    expiring, compacted = topics.find_config_warnings(log)
    assert "cms has retention.ms=604800000" in expiring
    assert "app has cleanup.policy=compact" in compacted
    assert log.get_topic_configs(["cms"]) == {"cms": ONE_WEEK_RETENTION}


@pytest.mark.parametrize(
    ("retention", "config", "expected_changes"),
    [
        (RetentionPolicy.COMPACTED, ONE_WEEK_RETENTION | {"cleanup.policy": "compact"}, set()),
        (
            RetentionPolicy.COMPACTED,
            ONE_WEEK_RETENTION | {"cleanup.policy": "compact,delete"},
            {"cleanup.policy"},
        ),
        (
            RetentionPolicy.COMPACTED,
            ONE_WEEK_RETENTION | {"retention.ms": "-1"},
            {"cleanup.policy"},
        ),
        (RetentionPolicy.UNLIMITED, ONE_WEEK_RETENTION | {"cleanup.policy": "compact"}, set()),
        (
            RetentionPolicy.UNLIMITED,
            ONE_WEEK_RETENTION | {"retention.bytes": "0"},
            {"retention.ms", "retention.bytes"},
        ),
        (
            RetentionPolicy.TIME_LIMITED,
            ONE_WEEK_RETENTION | {"cleanup.policy": "delete,compact"},
            {"cleanup.policy"},
        ),
        (RetentionPolicy.COMPACTED, {}, set()),
    ],
)
def test_get_config_changes(retention, config, expected_changes):
    assert TopicSpec("t", 1, retention).get_config_changes(config).keys() == expected_changes


def test_topics_created_from_topics_command_need_no_change():
    printed = json.loads(run_coclick("topics", "--json", "--videos-topic", "cms").stdout)
    log, topics = MemoryLog(), Topics(Settings(videos_topic="cms"))
    log.create_topic("cms", 1, {})
    for name, spec in printed.items():
        log.create_topic(name, spec["partitions"], ONE_WEEK_RETENTION | spec["config"])
    log.create_topic = log.alter_topic_config = log.add_partitions = None
    assert topics.ensure_all(log) == 4
    assert "coclick.verdicts" in printed
    assert "coclick.videos" not in printed
    assert "cleanup.policy=compact" in run_coclick("topics").stdout


def test_rejected_optional_setting_is_dropped(cluster, caplog):
    name = cluster.get_topic_name("touched")
    optional = {"retention.ms": "3600000", "segment.ms": "0"}
    ensure_topics(cluster.log, [TopicSpec(name, 1, RetentionPolicy.TIME_LIMITED, optional)])
    assert cluster.log.get_topic_configs([name])[name]["retention.ms"] == "3600000"
    assert "only without segment.ms=0" in caplog.text


def test_permanent_error_names_topic_reason_and_remedy(cluster):
    log, name = cluster.log, cluster.get_topic_name("any")
    with pytest.raises(
        RejectedError, match=f"creation of topic {name}.*at least 1.*coclick topics"
    ):
        log.create_topic(name, 1, {"segment.ms": "0"})
    log.create_topic(name, 1, {"cleanup.policy": "compact", "max.message.bytes": "2000"})
    with pytest.raises(RejectedError, match=f"record for {name}.*without key.*cleanup.policy"):
        log.send([Message(name, b"keyless")])
    for size in (5000, 2**21):
        with pytest.raises(RejectedError, match=f"record for {name}.*TooLarge.*max.message.bytes"):
            log.send([Message(name, os.urandom(size), b"key")])
    assert log.send([Message(name, b"fine", b"key")]) == [0]


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "zstd"])
def test_records_use_configured_codec(cluster, kafka, codec):
    cluster.log.create_topic(name := cluster.get_topic_name("any"), 1, {})
    with closing(KafkaLog(Connection(kafka.address, compression=codec))) as log:
        log.send([Message(name, b"again " * 100)])
    [segment] = (kafka.directory / "data" / f"{name}-0").glob("*.log")
    # The low bits of the first batch's attributes.
    assert [None, "gzip", "snappy", "lz4", "zstd"][segment.read_bytes()[22] & 7] == codec


def test_pipeline_runs_with_small_max_message_bytes(cluster, kafka, sample, tmp_path):
    def set_max_message_bytes(size):
        with KafkaAdminClient(bootstrap_servers=kafka.address) as admin:
            change = {"max.message.bytes": str(size)}
            admin.alter_configs([ConfigResource("topic", spec.name, change) for spec in specs])
        wait_until(
            lambda: all(
                size / 2 < cluster.log.get_max_value_bytes(spec.name) < size for spec in specs
            )
        )

    topics = Topics(Settings(namespace=cluster.namespace, partitions=1))
    specs = topics.get_specs(topics.ensure_all(cluster.log))
    set_max_message_bytes(4000)
    cluster.env |= {"COCLICK_METHOD": "coclick+wn", "COCLICK_KAFKA_COMPRESSION": "none"}
    wide_clicks = [{"video": f"wide{number}", "query": "wide"} for number in range(700)]
    clicks = write_jsonl(tmp_path / "clicks.jsonl", [*sample.clicks, *wide_clicks])
    cluster.run_command("send", "--clicks", clicks)
    cluster.produce_rows("clicks", [b"\xff" * 3500])
    cluster.start_process("run")
    status = cluster.get_status("--settled")
    assert (status["clicks"], status["rejected"]) == (len(sample.clicks) + 700, 1)
    assert {click["video"] for click in wide_clicks} <= cluster.read_results().keys()
    assert len(cluster.read_records("rejects")) == 1
    # Batches are identified by their recorded boundaries, regardless of the current size limit.
    set_max_message_bytes(1_000_000)
    cluster.run_command("send", "--clicks", clicks)
    assert cluster.get_status("--wait")["clicks"] == status["clicks"]


def test_group_timeout_rejected_by_broker_stops_worker(cluster, old_kafka):
    env = cluster.env | {"COCLICK_KAFKA": old_kafka.address, "COCLICK_GROUP_TIMEOUT": 2}
    error_text = run_expecting_error("ingest", env=env, timeout=120)
    assert f"group {cluster.namespace}.ingest" in error_text
    assert "set --group-timeout" in error_text


def test_pipeline_runs_on_kafka_3_with_default_settings(cluster, old_kafka, sample, sample_files):
    cluster.env |= {"COCLICK_KAFKA": old_kafka.address, "COCLICK_METHOD": "coclick+wn"}
    with closing(KafkaConsumer(bootstrap_servers=old_kafka.address)) as early_consumer:
        early_consumer.subscribe([cluster.get_topic_name("tags"), cluster.get_topic_name("videos")])
        wait_until(lambda: early_consumer.poll(100) or len(early_consumer.assignment()) == 2)
    worker = cluster.start_process("run")
    cluster.run_command("send", *sample_files)
    status = cluster.get_status("--settled")
    assert (status["clicks"], status["problems"]) == (len(sample.clicks), [])
    assert len(cluster.run_export()) == len(sample.videos)
    assert (
        f"set cleanup.policy=compact on the topic {cluster.get_topic_name('tags')}" in worker.output
    )


@pytest.fixture(scope="module")
def old_kafka(tmp_path_factory):
    default_properties = {"auto.create.topics.enable": "true", "group.min.session.timeout.ms": 6000}
    with run_server(
        Kafka(tmp_path_factory.mktemp("kafka-3"), default_properties, version="3.3.2")
    ) as server:
        yield server
