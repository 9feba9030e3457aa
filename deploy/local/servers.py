"""A real Kafka broker and a real Redis as local processes. Needs only the standard library."""

import base64
import contextlib
import os
import random
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from programs import MissingProgramError, find_java, find_program, get_kafka_classpath

__all__ = ["Kafka", "MissingProgramError", "Redis", "Server", "reserve_free_port"]


# Below the ephemeral port ranges of Linux and macOS, where an outgoing connection could take a
# server's port while the server is starting or stopped.
_PORTS = range(20_000, 32_768)
_reservations: list[socket.socket] = []


def reserve_free_port() -> int:
    """Return a free TCP port, reserved against calls in any process until this process exits."""
    for port in random.SystemRandom().sample(_PORTS, 1000):
        # Binding the UDP port of the same number reserves it, and leaves the TCP port free.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port
    raise RuntimeError(f"no free port from {_PORTS[0]} to {_PORTS[-1]}")


class Server:
    """A process that keeps its data, ports, log and process id in one directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)
        self.port = self.get_persistent_port("port")

    def get_persistent_port(self, name: str) -> int:
        """Return a free port, saved in the file `name` so that it is the same after a restart."""
        file = self.directory / name
        if not file.exists():
            file.write_text(str(reserve_free_port()))
        return int(file.read_text())

    @property
    def pid(self) -> int | None:
        """The process id, or None if stopped. The start time is checked, since ids are reused."""
        with contextlib.suppress(FileNotFoundError):
            pid, start_time = (self.directory / "pid").read_text().split(" ", 1)
            if start_time and _get_start_time(int(pid)) == start_time:
                return int(pid)
        return None

    def stop(self, stop_signal: signal.Signals = signal.SIGTERM) -> None:
        if pid := self.pid:
            os.kill(pid, stop_signal)
        while self.pid:
            time.sleep(0.05)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def launch(self, command: Sequence[str], ready_message: str) -> None:
        """Start `command`, and block until its log contains `ready_message`."""
        log_path = self.directory / "log"
        with log_path.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        (self.directory / "pid").write_text(f"{process.pid} {_get_start_time(process.pid)}")
        deadline = time.monotonic() + 300
        while ready_message not in (log_text := log_path.read_text(errors="replace")):
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                raise RuntimeError(
                    f"{command[0]} did not start. {log_path} ends:\n{log_text[-2000:]}"
                )
            time.sleep(0.05)


class Redis(Server):
    def __init__(self, directory: Path, options: Sequence[str] = (), binary: str = "") -> None:
        super().__init__(directory)
        self.options, self.binary = options, binary
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self) -> None:
        if self.pid:
            return
        binary = self.binary or find_program(
            "redis-server", debian="redis-server", conda="redis-server"
        )
        bind_options = ["--bind", "127.0.0.1", "--port", str(self.port)]
        durability_options = ["--appendonly", "yes", "--maxmemory-policy", "noeviction"]
        rewrite_options = ["--rdbcompression", "no", "--auto-aof-rewrite-percentage", "300"]
        command = [binary, *bind_options, *durability_options, *rewrite_options, *self.options]
        self.launch(command, "Ready to accept connections")


class Kafka(Server):
    """One node in KRaft mode, both broker and controller."""

    def __init__(
        self, directory: Path, properties: Mapping[str, object] | None = None, version: str = ""
    ) -> None:
        super().__init__(directory)
        self.version = version
        self.address = f"127.0.0.1:{self.port}"
        self.controller = f"127.0.0.1:{self.get_persistent_port('controller-port')}"
        self.properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{self.controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{self.controller}",
            "log.dirs": "data",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            **(properties or {}),
        }

    def start(self) -> None:
        if self.pid:
            return
        config = self.directory / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self.properties.items()))
        jvm = [find_java(), "-Xmx1g", "-XX:+UseSerialGC", "-cp", get_kafka_classpath(self.version)]
        if not (self.directory / "data" / "meta.properties").exists():
            cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            format_command = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}"]
            result = subprocess.run(
                [*jvm, *format_command, "-c", str(config)],
                cwd=self.directory,
                capture_output=True,
                text=True,
                check=False,
            )
            if result.returncode:
                raise RuntimeError(
                    f"cannot format Kafka's storage (it needs Java 17+):\n{result.stderr}"
                )
        self.launch([*jvm, "kafka.Kafka", str(config)], "Kafka Server started")


def _get_start_time(pid: int) -> str:
    """Return the start time of process `pid`, or "" if it has exited."""
    command = ["ps", "-o", "stat=,lstart=", "-p", str(pid)]
    env = {**os.environ, "LC_ALL": "C", "TZ": "UTC"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    state, _, start_time = result.stdout.strip().partition(" ")
    return "" if state.startswith("Z") else start_time.strip()
