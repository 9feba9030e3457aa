"""A second deployment that would share the first one's clicks, or its tags topic."""

from contextlib import closing

import pytest

from coclick.errors import CoclickError, UnavailableError
from coclick.messaging.memory import MemoryLog
from coclick.messaging.protocol import Message
from coclick.store.backends.memory import MemoryStore
from coclick.store.tables.counts import read_totals
from coclick_workers.config.settings import Settings
from coclick_workers.runtime import conflicts
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.heartbeat import HeartbeatReporter
from coclick_workers.runtime.loop import LoopHealth
from coclick_workers.runtime.topics.writer_identity import WriterIdentity
from tests.faults.test_fatal_errors import make_clicks, wait_for_exit_error
from tests.support.cli import wait_until
from tests.support.cluster import Cluster
from tests.support.pipeline import InMemoryPipeline


def test_conflicting_workers_stop_and_the_running_deployment_is_untouched(cluster, kafka, tmp_path):
    cluster.env |= {"COCLICK_METHOD": "coclick+wn", "COCLICK_MODEL_INTERVAL": 1}
    first = cluster.start_process("run")
    first.wait_for_log("retag: started")
    cluster.produce_rows("videos", [{"video": "v", "tags": ["halo"]}])
    wait_until(cluster.read_results)
    redis = cluster.env["COCLICK_REDIS"]
    with closing(Cluster(kafka.address, redis, tmp_path)) as other:
        other.env |= {
            "COCLICK_TAGS_TOPIC": cluster.get_topic_name("tags"),
            "COCLICK_METHOD": "coclick+wn",
        }
        on_other_redis, on_same_tags_topic = (
            cluster.start_process("ingest", COCLICK_REDIS=f"{redis}/1"),
            other.start_process("run"),
        )
        on_other_redis.wait_for_log("another Redis.*Trying again")
        cluster.produce_rows("clicks", make_clicks(200))
        assert "the same COCLICK_REDIS" in wait_for_exit_error(on_other_redis)
        assert "its own --tags-topic" in wait_for_exit_error(on_same_tags_topic)
        assert read_totals(cluster.store).clicks == 200
        assert {
            WriterIdentity.from_record(record).group for record in cluster.read_records("tags")
        } == {cluster.get_topic_name("retag")}
        # Once the first has stopped, the other may take its topic over.
        assert first.stop() == 0
        other.start_process("retag").wait_for_log("started")


OLDER_MEMBER, NEWER_MEMBER = "coclick-1700000000000-a", "coclick-1700000000001-b"


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(conflicts, "GRACE_SECONDS", -Settings.group_timeout - 1)
    log = MemoryLog()
    log.get_group_members = lambda group: [OLDER_MEMBER, NEWER_MEMBER] * ("ingest" in group)
    return log


def create_detector(log, store, member):
    HeartbeatReporter(store, "ingest", member, LoopHealth()).send_heartbeat()
    return conflicts.DeploymentConflictDetector(
        Deployment(Settings(), log, store), "ingest", member
    )


def test_of_two_that_started_together_only_the_newer_stops(log):
    create_detector(log, MemoryStore(), OLDER_MEMBER).check_if_due()
    with pytest.raises(CoclickError, match="another Redis"):
        create_detector(log, MemoryStore(), NEWER_MEMBER).check_if_due()


def test_a_redis_that_was_emptied_is_not_reported_as_a_conflict(log, monkeypatch):
    monkeypatch.setattr(conflicts, "GRACE_SECONDS", 20)
    store = MemoryStore()
    log.get_group_members = lambda group: [OLDER_MEMBER]
    detector = create_detector(log, store, NEWER_MEMBER)
    with pytest.raises(UnavailableError):
        detector.check_before_join()
    create_detector(log, store, OLDER_MEMBER)
    detector.check_before_join()


@pytest.mark.parametrize(("first_run_ms", "should_stop"), [(1, True), (2**50, False)])
def test_in_a_conflict_on_the_tags_topic_the_newer_deployment_stops(first_run_ms, should_stop):
    pipeline = InMemoryPipeline()
    pipeline.send_videos({"video": "v", "tags": ["halo"]})
    pipeline.train_and_retag()
    pipeline.log.send(
        [
            Message(
                pipeline.topics.tags,
                None,
                b"v",
                0,
                WriterIdentity(first_run_ms, "other").to_headers(),
            )
        ]
    )
    if should_stop:
        with pytest.raises(CoclickError, match="'other', is writing to the tags topic"):
            pipeline.drain_worker(pipeline.retagger)
    else:
        pipeline.drain_worker(pipeline.retagger)
        assert [result.video for result in pipeline.export_results()] == ["v"]
