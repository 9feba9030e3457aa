"""Measurement of time and memory, and the servers that the benchmarks run on."""

import multiprocessing
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from coclick.messaging.protocol import list_partitions
from coclick_workers.admin.backfill import batching
from coclick_workers.config.settings import Settings
from coclick_workers.runtime.connections import open_log
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.loop import Worker
from servers import Kafka, Redis
from tests.support.cli import ignore_unavailable, wait_until
from tests.support.cluster import Cluster

# In seconds, for any single wait.
WAIT_TIMEOUT = 3 * 3600


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    # The peak resident memory of the whole process since it started.
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s CPU, {self.peak_mb:,.0f} MB peak"


def read_memory_mb(field: str = "VmHWM", pid: int | str = "self") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def measure_call(function: Callable[[], object]) -> Cost:
    start_time, start_cpu = time.perf_counter(), time.process_time()
    function()
    return Cost(time.perf_counter() - start_time, time.process_time() - start_cpu, read_memory_mb())


def read_cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure_command(*arguments: object, **variables: str) -> Cost:
    """Measure `python -m ARGUMENTS`, with `variables` added to its environment."""
    start_time = time.perf_counter()
    # Omikuji prints progress bars even when its output is not a terminal.
    command, devnull = [sys.executable, "-m", *map(str, arguments)], subprocess.DEVNULL
    process = subprocess.Popen(command, stdout=devnull, stderr=devnull, env=os.environ | variables)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    seconds = time.perf_counter() - start_time
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def compute_median_cost(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def compare_costs(
    first: Callable[[], Cost], second: Callable[[], Cost], repetitions: int
) -> tuple[Cost, Cost, float]:
    """Return the median cost of `first` and of `second`, and the median of second / first time.

    The runs alternate, so that drift in the machine's speed cancels in each ratio.
    """
    pairs = [(first(), second()) for _ in range(repetitions)]
    first_costs, second_costs = zip(*pairs, strict=True)
    return (
        compute_median_cost(first_costs),
        compute_median_cost(second_costs),
        median(b.seconds / a.seconds for a, b in pairs),
    )


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call `function` in a new process, so that its peak memory is measured separately."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@contextmanager
def start_servers() -> Iterator[Callable[..., Settings]]:
    """Start Kafka and Redis. Yield a factory of `Settings`, each with a new namespace."""
    with (
        tempfile.TemporaryDirectory(prefix="coclick-bench-") as temp_directory,
        ExitStack() as stack,
    ):
        kafka = Kafka(Path(temp_directory, "kafka"))
        redis = Redis(Path(temp_directory, "redis"), ["--save", ""])
        for server in (kafka, redis):
            stack.callback(server.kill)
            server.start()

        def create_settings(**changes: Any) -> Settings:
            changes |= {"namespace": secrets.token_hex(4), "cache": f"{temp_directory}/cache"}
            return Settings(kafka=kafka.address, redis=redis.url, **changes)

        # A new broker creates its offsets topic on the first request for a group.
        with closing(open_log(create_settings())) as log:
            wait_until(
                lambda: ignore_unavailable(lambda: log.get_committed_offsets("nobody") == {})
            )
        yield create_settings


@contextmanager
def start_deployment() -> Iterator[tuple[Cluster, Settings]]:
    """Yield an empty deployment with default settings, whose workers run as subprocesses."""
    with start_servers() as create_settings, tempfile.TemporaryDirectory() as temp_directory:
        settings = create_settings()
        with closing(Cluster(settings.kafka, settings.redis, Path(temp_directory))) as cluster:
            cluster.env["COCLICK_RETAG_INTERVAL"] = settings.retag_interval
            cluster.env["COCLICK_GROUP_TIMEOUT"] = settings.group_timeout
            yield cluster, replace(settings, namespace=cluster.namespace)


def send_sources(deployment: Deployment, *sources: batching.EventSource) -> None:
    for source in sources:
        batching.send_events(deployment.log, deployment.topics, source)


def drain_topics(deployment: Deployment, worker: Worker, *topics: str) -> None:
    """Step `worker` until it has committed the current end offsets of `topics`."""
    log, group = deployment.log, deployment.topics.get_group_id(worker.name)
    end_offsets = log.get_end_offsets(list_partitions(log, *topics))

    def has_reached_end(offsets: dict[tuple[str, int], int]) -> bool:
        return all(offsets.get(partition, 0) >= end for partition, end in end_offsets.items())

    is_busy = True
    while not (
        has_reached_end(worker.consumer.positions)
        and has_reached_end(log.get_committed_offsets(group))
    ):
        is_busy = worker.step(0 if is_busy else 0.01)
