"""The problems that `status` reports, and workers that wait for their servers."""

import gc
import os
import signal
import threading
from contextlib import closing

import kafka as clients
import pytest

from coclick.errors import UnavailableError
from coclick.messaging.kafka.connection import Connection
from coclick.messaging.memory import MemoryLog
from coclick.store.backends.memory import MemoryStore
from coclick.store.tables import heartbeats
from coclick_workers.admin.status.problems import find_deployment_problems
from coclick_workers.config.settings import Settings
from coclick_workers.config.topics import Topics
from coclick_workers.runtime.heartbeat import HeartbeatReporter, generate_member_id
from coclick_workers.runtime.loop import LoopHealth
from servers import Redis, reserve_free_port
from tests.faults.proxy import RedisProxy
from tests.service.test_health import get_probe_statuses
from tests.support.cli import ignore_unavailable, run_expecting_error, wait_until
from tests.support.programs import run_server
from tests.support.redis_cluster import NO_PERSISTENCE_OPTIONS, create_client
from tests.web.client import ApiClient


def wait_for_problems(cluster, *phrases):
    """Wait until the reported problems match `phrases`, one to one and in order."""
    topics = Topics(Settings(namespace=cluster.namespace))

    def has_expected_problems():
        results = ignore_unavailable(
            lambda: [find_deployment_problems(topics, cluster.log, cluster.store)]
        )
        return (
            results
            and len(results[0]) == len(phrases)
            and all(phrase in problem for phrase, problem in zip(phrases, results[0], strict=True))
        )

    wait_until(has_expected_problems)


def test_status_reports_each_blocking_problem(cluster, tmp_path):
    with run_server(Redis(tmp_path / "redis", NO_PERSISTENCE_OPTIONS)) as redis:
        cluster.env |= {"COCLICK_REDIS": redis.url, "COCLICK_METHOD": "coclick+wn"}
        wait_for_problems(
            cluster, "ingest is not running", "learn is not running", "retag is not running"
        )
        _, learn, retag = cluster.start_workers()
        wait_for_problems(cluster)
        assert cluster.get_status()["problems"] == []

        os.kill(learn.popen.pid, signal.SIGSTOP)
        retag.kill()
        wait_for_problems(cluster, "learn is not running", "retag is not running")
        assert "\nproblem          retag is not running" in cluster.run_command("status").stdout
        error_text = run_expecting_error("status", "--settled", "--timeout", 1, env=cluster.env)
        assert "learn is not running" in error_text
        os.kill(learn.popen.pid, signal.SIGCONT)
        cluster.start_process("retag", "--dimensions", 7)
        wait_for_problems(
            cluster, "it stopped with: the state in Redis was written with dimensions 200"
        )
        cluster.start_process("retag")
        wait_for_problems(cluster)

        create_client(redis).config_set("maxmemory", 1)
        wait_for_problems(cluster, "Redis is full")
        create_client(redis).config_set("maxmemory", 0)
        cluster.log.alter_topic_config(
            cluster.get_topic_name("verdicts"), {"retention.ms": "86400000"}
        )
        wait_for_problems(cluster, "verdicts has retention.ms=86400000")
        cluster.log.alter_topic_config(cluster.get_topic_name("verdicts"), {"retention.ms": "-1"})
        cluster.produce_rows("clicks", [b"\xff"] * 120)
        wait_for_problems(cluster, "clicks is paused")
        cluster.produce_rows("clicks", [{"video": "v", "query": "q"}] * 40)
        wait_for_problems(cluster)


@pytest.mark.parametrize(
    ("state", "expected_text"),
    [("stuck", "stuck in one step for 500 s"), ("outage", "Kafka is down"), ("silent", "99 s")],
)
def test_status_reports_group_member_that_makes_no_progress(state, expected_text, monkeypatch):
    log, store, health, member = MemoryLog(), MemoryStore(), LoopHealth(), generate_member_id()
    log.get_group_members = lambda group: [member if "learn" in group else "coclick"]
    reporter = HeartbeatReporter(store, "learn", member, health)
    reporter.send_heartbeat()
    assert find_deployment_problems(Topics(Settings()), log, store) == []
    health.last_iteration_time -= 500 * (state == "stuck")
    health.outage_message = expected_text * (state == "outage")
    reporter.send_heartbeat()
    if state == "silent":
        monkeypatch.setattr(heartbeats.Heartbeat, "age", 99)
    [problem] = find_deployment_problems(Topics(Settings()), log, store)
    assert problem.startswith("learn on ")
    assert expected_text in problem


@pytest.mark.parametrize("client_class", ["KafkaAdminClient", "KafkaProducer", "KafkaConsumer"])
def test_failed_connection_leaks_no_thread_or_socket(client_class, caplog):
    # A captured log record would reference its exception, and through that the socket.
    caplog.set_level("CRITICAL", "kafka")
    connection = Connection(f"127.0.0.1:{reserve_free_port()}")
    threads, descriptor_count = set(threading.enumerate()), len(os.listdir("/dev/fd"))  # noqa: PTH208
    for _ in range(10):
        with pytest.raises(UnavailableError), connection.translate_errors():
            connection.create_client(getattr(clients, client_class), bootstrap_timeout_ms=50)
    assert set(threading.enumerate()) <= threads
    gc.collect()
    assert len(os.listdir("/dev/fd")) < descriptor_count + 10  # noqa: PTH208


def test_workers_and_serve_wait_for_servers_to_start(cluster, kafka, tmp_path):
    redis = Redis(tmp_path / "redis", NO_PERSISTENCE_OPTIONS)
    bootstrap = RedisProxy(reserve_free_port())
    port = reserve_free_port()
    cluster.env |= {
        "COCLICK_REDIS": redis.url,
        "COCLICK_KAFKA": f"127.0.0.1:{bootstrap.server_address[1]}",
        "COCLICK_METHOD": "coclick+wn",
    }
    worker = cluster.start_process("run", COCLICK_METRICS=f"127.0.0.1:{port}")
    server = cluster.start_process("serve", "--listen", "127.0.0.1:0")
    stopped_early = cluster.start_process("ingest")
    for process in (worker, server, stopped_early):
        process.wait_for_log("cannot reach Redis.*Trying again")
    assert get_probe_statuses(f"http://127.0.0.1:{port}") == (200, 503)
    assert stopped_early.stop() == 0
    with closing(bootstrap), run_server(redis):
        worker.wait_for_log("cannot use Kafka.*Trying again")
        bootstrap.port = kafka.port
        api = ApiClient(server.wait_for_log(r"serving on (\S+)\n")[1], None)
        wait_for_problems(cluster)
        wait_until(
            lambda: api.get_json("status")["report"] and not api.get_json("status")["problems"]
        )

        os.kill(redis.pid, signal.SIGSTOP)
        wait_until(lambda: "has not answered" in str(api.get_json("status")["problems"]))
        assert api.get_json("status")["report_age_seconds"] > 4
        os.kill(redis.pid, signal.SIGCONT)
        wait_until(lambda: not api.get_json("status")["problems"])
