"""A deployment on real servers that receives a steady stream of known input during faults."""

import random
import time
from contextlib import ExitStack, closing
from itertools import chain, islice

import msgspec

from coclick.messaging.protocol import Message, list_partitions
from coclick.store.tables.progress import ShardOffsets
from coclick_workers.admin.status.monitor import StatusMonitor, run_wait_steps
from coclick_workers.config.settings import Settings
from coclick_workers.config.topics import WORKER_NAMES, Topics
from coclick_workers.runtime.loop import IntervalTimer
from coclick_workers.runtime.topics import results
from servers import Kafka, Redis
from tests.faults import audit
from tests.faults.forked import ForkedWorker
from tests.faults.proxy import RedisProxy
from tests.support.cli import build_environment, ignore_unavailable, run_tag, wait_until
from tests.support.cluster import Cluster
from tests.support.data import write_jsonl
from tests.support.programs import run_server
from tests.support.redis_cluster import NO_PERSISTENCE_OPTIONS, RedisCluster
from tests.support.redis_sentinel import RedisSentinel

REDIS_KINDS = {"single": Redis, "sentinel": RedisSentinel, "cluster": RedisCluster}
GROUP_TIMEOUT = 3


class FaultHarness(ExitStack):
    """Starts its own Redis, and its own Kafka unless `kafka` is given."""

    def __init__(self, directory, rows, seed=1, kafka=None, redis="single", binary="", **settings):
        super().__init__()
        self.directory, self.random = directory, random.Random(seed)
        self._rows, self.sent_rows, self.rows_per_second = iter(rows), [], 300
        self._send_timer, self.timeout = IntervalTimer(1), 180
        self._servers = kafka, redis, binary
        self.settings = {
            "COCLICK_METHOD": "coclick+wn",
            "COCLICK_MIN_SCORE": 0,
            "COCLICK_HASH_KEY": "known",
            **settings,
        }
        self.workers = {name: [] for name in WORKER_NAMES}

    def __enter__(self):
        with ExitStack() as stack:
            kafka, kind, binary = self._servers
            self.kafka = kafka or stack.enter_context(run_server(Kafka(self.directory / "kafka")))
            redis_directory = self.directory / "redis"
            redis = (
                Redis(redis_directory, NO_PERSISTENCE_OPTIONS, binary)
                if kind == "single"
                else REDIS_KINDS[kind](redis_directory)
            )
            self.redis = stack.enter_context(run_server(redis))
            self.proxy = (
                stack.enter_context(closing(RedisProxy(redis.port))) if kind == "single" else None
            )
            url = (self.proxy or redis).url
            self.cluster = Cluster(self.kafka.address, url, self.directory)
            # The input streams include totals.
            self.cluster.env["COCLICK_TRUST_CLICK_COUNTS"] = 1
            stack.callback(self.cluster.close)
            timing = {"COCLICK_GROUP_TIMEOUT": GROUP_TIMEOUT, "COCLICK_MODEL_INTERVAL": 1}
            self.cluster.env |= timing | self.settings
            for worker in [self.start_worker(name) for name in WORKER_NAMES]:
                worker.wait_for_log("started")
            self.enter_context(stack.pop_all())
        return self

    def start_worker(self, name, failpoint="", **settings):
        """Start a worker. `failpoint` is "SIGNAL name", to arm one from the start."""
        failpoint_path = self.directory / f"failpoint{len(self.cluster.processes)}"
        if failpoint:
            failpoint_path.write_text(failpoint)
        env = build_environment(**self.cluster.env | settings, FAILPOINT_FILE=failpoint_path)
        worker = ForkedWorker(name, env, self.directory / f"{failpoint_path.name}-{name}.log")
        worker.failpoint_path = failpoint_path
        self.cluster.processes.append(worker)
        self.workers[name].append(worker)
        return worker

    def kill_worker(self, worker):
        self.workers[worker.name].remove(worker)
        worker.kill()

    def send_rows(self, limit=None):
        rows, cluster = list(islice(self._rows, limit)), self.cluster
        for start in range(0, len(rows), 5000):
            cluster.log.send(
                [
                    Message(
                        cluster.get_topic_name(topic),
                        msgspec.json.encode(row),
                        _get_record_key(row),
                    )
                    for topic, row in rows[start : start + 5000]
                ]
            )
        self.sent_rows += rows

    def stream_until(self, condition):
        def poll_and_send():
            if not (result := condition()):
                time.sleep(0.2)
            if self._send_timer.is_due():
                self.send_rows(self.rows_per_second)
            return result

        return wait_until(poll_and_send, self.timeout)

    def stream_for(self, seconds):
        end = time.monotonic() + seconds
        self.stream_until(lambda: time.monotonic() > end)

    def wait_for_recovery(self):
        """Keep streaming until every worker has started and all rows sent so far are counted."""
        ends = self.cluster.log.get_end_offsets(list_partitions(self.cluster.log, *self._inputs))

        def has_recovered():
            self.check_alive()
            started = all("started" in worker.output for worker in chain(*self.workers.values()))
            return started and ignore_unavailable(
                lambda: not ShardOffsets(self.cluster.store).is_behind(ends)
            )

        self.stream_until(has_recovered)

    def wait_for_broker(self):
        """Wait until a restarted broker leads its partitions, so that no send is ambiguous."""
        log = self.cluster.log
        wait_until(
            lambda: ignore_unavailable(
                lambda: log.get_end_offsets(list_partitions(log, *self._inputs))
            )
        )

    @property
    def _inputs(self):
        return self.cluster.get_topic_name("clicks"), self.cluster.get_topic_name("videos")

    def check_alive(self):
        for worker in chain(*self.workers.values()):
            assert worker.is_alive, (
                f"{worker.name} ended with {worker.popen.returncode}:\n{worker.output}"
            )

    def find_discrepancies(self):
        return audit.find_discrepancies(
            self.cluster.store, self.sent_rows, self.settings["COCLICK_HASH_KEY"]
        )

    def get_converged_and_fresh_results(self):
        """Return the converged results, and a new retag's on an empty topic with the same model."""
        cluster, fresh_topic = self.cluster, self.cluster.get_topic_name("fresh")
        status = StatusMonitor(
            Topics(Settings(namespace=cluster.namespace)), cluster.log, cluster.store
        )
        run_wait_steps(status.wait_until_converged, 600, status.find_problems)
        self.check_alive()
        for worker in list(self.workers["learn"]):
            self.kill_worker(worker)
        run_wait_steps(status.wait_for_full_retag, 600, status.find_problems)
        for worker in list(self.workers["retag"]):
            self.kill_worker(worker)
        self.start_worker("retag", COCLICK_TAGS_TOPIC=fresh_topic).wait_for_log("started")
        run_wait_steps(status.wait_for_full_retag, 600, status.find_problems)
        return [
            {
                result.video: msgspec.to_builtins(
                    {"tags": result.tags, "terms": result.search_terms}
                )
                for result in results.read_latest_results(cluster.log, topic)
            }
            for topic in (cluster.get_topic_name("tags"), fresh_topic)
        ]

    def run_baseline(self):
        """Return the results of `coclick tag` on all the rows that were sent."""
        files = []
        for name in ("videos", "clicks", "verdicts"):
            if rows := [row for topic, row in self.sent_rows if topic == name]:
                files += [f"--{name}", write_jsonl(self.directory / f"{name}.jsonl", rows)]
        return run_tag(*files, env=self.settings)


def _get_record_key(row):
    return row.get("video", "").encode() or None
