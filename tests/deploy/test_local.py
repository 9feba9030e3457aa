import socket
import subprocess
import sys

import pytest

import servers
from tests.support.cli import run_coclick
from tests.support.data import ROOT


def test_reserved_ports_are_unique_and_bindable(monkeypatch):
    reserved_port, port_range = servers.reserve_free_port(), range(20_000, 21_000)
    monkeypatch.setattr(servers, "_PORTS", port_range)
    ports = [servers.reserve_free_port() for _ in range(100)]
    assert len({reserved_port, *ports}) == 101
    socket.create_server(("127.0.0.1", ports[0])).close()


def test_reserved_ports_are_outside_the_ephemeral_range():
    with socket.socket() as outgoing:
        outgoing.bind(("127.0.0.1", 0))
        assert outgoing.getsockname()[1] not in servers._PORTS


# The fixtures install both servers, or skip the test.
@pytest.mark.usefixtures("kafka", "redis_server")
def test_services_starts_both_servers_and_stops_them(tmp_path):
    def run_services(action):
        command = [sys.executable, ROOT / "deploy" / "local" / "services", action, tmp_path]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    try:
        keyword, *assignments = run_services("up").split()
        env = dict(assignment.split("=") for assignment in assignments)
        assert (keyword, *env) == ("export", "COCLICK_KAFKA", "COCLICK_REDIS")
        run_coclick("send", "--videos", "-", input='{"video": "v"}', env=env)
    finally:
        run_services("down")
    for address in env.values():
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
