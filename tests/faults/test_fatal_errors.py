"""Where continuing would give wrong counts, a worker exits and states the remedy."""

import kafka
import pytest

from coclick.errors import CoclickError
from coclick.messaging.protocol import TopicMetadata
from coclick.store.primitives import Set
from coclick.store.tables import layout
from coclick.store.tables.counts import read_totals
from coclick.store.tables.progress import ShardOffsets
from coclick_workers.ingest.offsets import InputOffsets
from servers import Redis
from tests.support.cli import run_expecting_error, wait_until
from tests.support.pipeline import InMemoryPipeline
from tests.support.programs import run_server
from tests.support.redis_cluster import NO_PERSISTENCE_OPTIONS


def make_clicks(count):
    return [{"video": "v", "query": "q"}] * count


def wait_for_exit_error(worker):
    assert worker.popen.wait(90) == 1
    assert "Traceback" not in worker.output
    return worker.output.splitlines()[-1]


@pytest.fixture
def admin(cluster):
    with kafka.KafkaAdminClient(bootstrap_servers=cluster.env["COCLICK_KAFKA"]) as client:
        yield client


@pytest.fixture
def ingest(cluster):
    """A worker that has counted three clicks."""
    cluster.env["COCLICK_PARTITIONS"] = 1
    worker = cluster.start_process("ingest")
    worker.wait_for_log("started")
    cluster.produce_rows("clicks", make_clicks(3))
    cluster.wait_for_click_count(3)
    return worker


def assert_resumes_after_accept_loss(cluster, total):
    assert "resumes from offset" in cluster.run_command("accept-loss").stderr
    cluster.start_process("ingest")
    cluster.wait_for_click_count(total)


def test_retention_that_passed_the_stored_offset(cluster, ingest, admin):
    assert ingest.stop() == 0
    cluster.produce_rows("clicks", make_clicks(10))
    admin.delete_records({kafka.TopicPartition(cluster.get_topic_name("clicks"), 0): 8})
    error_text = wait_for_exit_error(cluster.start_process("ingest"))
    assert "retention removed offsets 3 to 7" in error_text
    assert "coclick accept-loss" in error_text
    assert_resumes_after_accept_loss(cluster, 3 + 5)


def test_a_topic_recreated_under_a_running_worker(cluster, ingest, admin):
    topic = cluster.get_topic_name("clicks")
    admin.delete_topics([topic])
    wait_until(lambda: not cluster.log.describe_topics([topic]))
    cluster.log.create_topic(topic, 1, {})
    cluster.produce_rows("clicks", make_clicks(10))
    assert "was recreated" in wait_for_exit_error(ingest)
    assert_resumes_after_accept_loss(cluster, 3 + 10)


def test_an_emptied_redis_whose_clicks_kafka_no_longer_has(cluster, ingest, admin):
    partition = cluster.get_topic_name("clicks"), 0
    wait_until(
        lambda: (
            cluster.log.get_committed_offsets(cluster.get_topic_name("ingest")).get(partition) == 3
        )
    )
    admin.delete_records({kafka.TopicPartition(*partition): 2})
    cluster.clear_store()
    assert "Redis has lost its state" in wait_for_exit_error(ingest)
    assert_resumes_after_accept_loss(cluster, 1)


def test_state_written_under_other_settings(cluster, ingest):
    assert "dimensions 200, not 50" in run_expecting_error(
        "learn", "--dimensions", 50, env=cluster.env
    )
    assert "another hash key" in run_expecting_error(
        "ingest", "--hash-key", "other", env=cluster.env
    )
    newer_layout = b'{"format": %d}' % (layout.FORMAT_VERSION + 1)
    cluster.store.apply([(0, [Set("layout", [b"layout"], [newer_layout])])])
    assert "run the release that wrote it" in wait_for_exit_error(ingest)


def test_a_redis_that_evicts_is_rejected_even_where_config_is_forbidden(cluster, tmp_path):
    def run_managed_redis(policy):
        options = [
            *NO_PERSISTENCE_OPTIONS,
            "--rename-command",
            "CONFIG",
            "",
            "--maxmemory-policy",
            policy,
        ]
        return run_server(Redis(tmp_path / policy, options))

    with run_managed_redis("allkeys-lru") as server:
        assert "set it to noeviction" in wait_for_exit_error(
            cluster.start_process("ingest", COCLICK_REDIS=server.url)
        )
    with run_managed_redis("volatile-lru") as server:
        cluster.start_process("ingest", COCLICK_REDIS=server.url).wait_for_log("started")


def test_a_copy_of_a_topic_is_adopted_with_its_offsets(cluster, ingest, admin):
    assert ingest.stop() == 0
    admin.delete_topics([topic := cluster.get_topic_name("clicks")])
    wait_until(lambda: not cluster.log.describe_topics([topic]))
    cluster.log.create_topic(topic, 1, {})
    cluster.produce_rows("clicks", make_clicks(2))
    assert "not a whole copy" in run_expecting_error("adopt-topics", env=cluster.env)
    cluster.produce_rows("clicks", make_clicks(8))
    assert "coclick adopt-topics" in wait_for_exit_error(cluster.start_process("ingest"))
    assert f"{topic} resumes from" in cluster.run_command("adopt-topics").stderr
    cluster.start_process("ingest")
    wait_until(lambda: ShardOffsets(cluster.store).get_resume_offset((topic, 0)) == 10)
    assert read_totals(cluster.store).clicks == 10


@pytest.mark.parametrize(("before", "now"), [("None", "new"), ("", "new"), ("old", "")])
def test_an_unknown_topic_id_is_not_reported_as_loss(before, now):
    def set_topic_id(topic_id):
        pipeline.log._topics[topic] = TopicMetadata(topic_id, 1)

    pipeline = InMemoryPipeline()
    topic = pipeline.topics.clicks[0]
    pipeline.send_clicks(*make_clicks(500))
    ShardOffsets(pipeline.store).adopt_topic(topic, before)
    set_topic_id(now)
    assert not list(InputOffsets(pipeline.deployment).accept_loss())
    pipeline.send_clicks(*make_clicks(1))
    assert read_totals(pipeline.store).clicks == 501
    set_topic_id("another")
    with pytest.raises(CoclickError, match="was recreated"):
        pipeline.send_clicks(*make_clicks(1))
