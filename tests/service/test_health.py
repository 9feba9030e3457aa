"""Liveness, readiness and ports."""

import socket
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from coclick.errors import CoclickError
from coclick.messaging.memory import MemoryLog
from coclick_workers.runtime import health, loop
from coclick_workers.runtime.addresses import get_listener_url
from servers import Redis
from tests.support.cli import wait_until
from tests.support.cluster import Cluster
from tests.support.programs import run_server


def get_status_code(url):
    try:
        with urlopen(url) as response:
            return response.status
    except HTTPError as error:
        return error.code


def get_probe_statuses(url):
    return get_status_code(f"{url}/healthz"), get_status_code(f"{url}/readyz")


@pytest.fixture
def serve():
    def start_server(address, *loops):
        server = stack.enter_context(health.start_health_server(address, loops))
        stack.callback(server.shutdown)
        return get_listener_url(server.socket).rstrip("/")

    with ExitStack() as stack:
        yield start_server


def test_both_probes_fail_while_one_loop_is_stuck(serve, monkeypatch):
    stop, unblocked = threading.Event(), threading.Event()
    stuck, running = loop.LoopHealth(), loop.LoopHealth()
    url = serve("127.0.0.1:0", stuck, running)
    assert get_probe_statuses(url) == (200, 503)
    unblocked.set()
    for loop_health, step in (
        (stuck, lambda _: stop.wait(0.01) or unblocked.wait()),
        (running, stop.wait),
    ):
        worker = SimpleNamespace(name="test", step=step, consumer=SimpleNamespace(positions={}))
        arguments = worker, MemoryLog(), loop.RetryPolicy("test", stop, loop_health)
        threading.Thread(target=loop.run_worker_loop, args=arguments, daemon=True).start()
    try:
        monkeypatch.setattr(loop, "STUCK_TIMEOUT_SECONDS", 0.5)
        wait_until(lambda: get_probe_statuses(url) == (200, 200))
        unblocked.clear()
        wait_until(lambda: get_probe_statuses(url) == (503, 503))
        assert get_status_code(f"{url}/metrics") == 200
        unblocked.set()
        wait_until(lambda: get_probe_statuses(url) == (200, 200))
    finally:
        stop.set()


def test_outage_fails_readiness_but_not_liveness(kafka, tmp_path):
    with (
        run_server(Redis(tmp_path / "redis")) as redis,
        closing(Cluster(kafka.address, redis.url, tmp_path)) as cluster,
    ):
        worker = cluster.start_process("ingest")
        wait_until(lambda: worker.read_metric("coclick_redis_memory_used_bytes"))
        wait_until(lambda: get_probe_statuses(worker.url) == (200, 200))
        redis.stop()
        wait_until(lambda: get_probe_statuses(worker.url) == (200, 503))
        last_step = worker.read_metric("coclick_last_step_timestamp_seconds")
        while worker.read_metric("coclick_retries_total") < 4:
            assert get_probe_statuses(worker.url) == (200, 503)
        assert worker.read_metric("coclick_last_step_timestamp_seconds") == last_step
        redis.start()
        wait_until(lambda: get_probe_statuses(worker.url) == (200, 200))
    assert "WARNING ingest: cannot reach Redis" in worker.output


def test_workers_on_one_host_each_find_a_loopback_port(serve):
    urls = {serve(None) for _ in range(3)}
    assert len(urls) == 3
    for url in urls:
        assert url.startswith("http://127.0.0.1:94")
        assert (get_status_code(f"{url}/metrics"), get_status_code(f"{url}/other")) == (200, 404)


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_server_listens_on_ipv6_and_dual_stack(serve):
    assert get_probe_statuses(serve("[::1]:0")) == (200, 200)
    for wildcard_address in ("*:0", "[::]:0"):
        port = serve(wildcard_address).rpartition(":")[2]
        assert (
            get_probe_statuses(f"http://[::1]:{port}")
            == get_probe_statuses(f"http://127.0.0.1:{port}")
            == (200, 200)
        )


def test_used_or_invalid_address_is_rejected(serve):
    used_address = serve("127.0.0.1:0").removeprefix("http://")
    with pytest.raises(CoclickError, match=f"cannot serve metrics on {used_address}"):
        serve(used_address)
    for address in ("localhost", "127.0.0.1:70000", "127.0.0.1:-1"):
        with pytest.raises(CoclickError, match="write HOST:PORT"):
            serve(address)


def test_client_disconnect_prints_no_traceback(serve, monkeypatch, capfd):
    def raise_broken_pipe():
        raise BrokenPipeError

    url = serve("127.0.0.1:0")
    monkeypatch.setattr(health, "generate_latest", raise_broken_pipe)
    with pytest.raises(ConnectionError):
        get_status_code(f"{url}/metrics")
    assert capfd.readouterr().err == ""
