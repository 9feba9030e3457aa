"""A deployment on real Kafka and Redis servers, with its workers as subprocesses."""

import json
import re
import secrets
import subprocess
from functools import cached_property
from urllib.request import urlopen

import msgspec
import redis

from coclick.messaging.kafka.connection import Connection
from coclick.messaging.kafka.log import KafkaLog
from coclick.messaging.protocol import Message, list_partitions, read_to_end
from coclick.store.backends.redis import RedisStore
from coclick.store.tables.counts import read_totals
from coclick_workers.runtime.topics import results
from tests.support.cli import COMMAND, build_environment, run_coclick, wait_until
from tests.support.data import ROOT, parse_results


class Process:
    """A subprocess whose stdout and stderr go to the file `log`."""

    def __init__(self, name, command, env, log):
        self.name, self._log = name, log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(command, env=env, cwd=ROOT, stdout=output, stderr=output)

    @property
    def output(self):
        return self._log.read_text()

    @property
    def is_alive(self):
        return self.popen.poll() is None

    def wait_for_log(self, pattern):
        """Wait until the output matches the regex `pattern`, and return the match."""

        def search_output():
            alive, match = self.is_alive, re.search(pattern, self.output)
            assert alive or match, f"{self.name} exited without logging {pattern!r}:\n{self.output}"
            return match

        return wait_until(search_output)

    @property
    def url(self):
        """The base URL of the metrics and health endpoints."""
        return self.wait_for_log(r"metrics on (http://[\d.:]+)")[1]

    def read_metric(self, series):
        """Return the sum of the Prometheus samples whose line starts with `series`."""
        with urlopen(f"{self.url}/metrics") as response:
            lines = response.read().decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(series))

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(60)

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Cluster:
    """A deployment in a unique namespace. `env` holds the settings of every later subprocess."""

    def __init__(self, kafka, redis, directory):
        self.namespace, self.directory = f"t{secrets.token_hex(4)}", directory
        self.env = {
            "COCLICK_KAFKA": kafka,
            "COCLICK_REDIS": redis,
            "COCLICK_NAMESPACE": self.namespace,
            "COCLICK_RETAG_INTERVAL": 0.2,
            "COCLICK_GROUP_TIMEOUT": 6,
            "COCLICK_CACHE": directory / "cache",
            "COCLICK_METRICS": "127.0.0.1:0",
        }
        self.processes = []
        self.log = KafkaLog(Connection(kafka))

    @cached_property
    def store(self):
        return RedisStore(self.env["COCLICK_REDIS"], self.namespace)

    def clear_store(self):
        """Atomically delete every Redis key of this namespace."""
        client = redis.Redis.from_url(self.env["COCLICK_REDIS"])
        client.delete(*client.keys(f"{self.namespace}:*"))

    def get_topic_name(self, name):
        return f"{self.namespace}.{name}"

    def start_process(self, name, *arguments, command=COMMAND, **variables):
        log = self.directory / f"{self.namespace}-{len(self.processes)}-{name}.log"
        env = build_environment(**self.env | variables)
        self.processes.append(Process(name, [*command, name, *map(str, arguments)], env, log))
        return self.processes[-1]

    def start_workers(self):
        """Start ingest, learn and retag as separate processes, and wait for their startup."""
        workers = [self.start_process(name) for name in ("ingest", "learn", "retag")]
        for worker in workers:
            worker.wait_for_log("started")
        return workers

    def run_command(self, *arguments, **options):
        return run_coclick(*arguments, env=self.env, **options)

    def get_status(self, *options):
        process = self.run_command("status", "--json", "--timeout", 240, *options, check=False)
        assert process.returncode == 0, "\n".join(
            [process.stderr, *(p.output for p in self.processes)]
        )
        return json.loads(process.stdout)

    def wait_for_click_count(self, expected_count):
        """Wait until the stored click total equals `expected_count`."""
        wait_until(lambda: read_totals(self.store).clicks == expected_count)

    def run_export(self):
        return parse_results(self.run_command("export", "--include-hidden").stdout)

    def read_results(self):
        """Return the same results as `run_export`, without starting a subprocess."""
        latest = results.read_latest_results(self.log, self.get_topic_name("tags"))
        return {result.video: msgspec.to_builtins(result) for result in latest}

    def converge_and_get_results(self):
        self.get_status("--settled")
        return self.run_export()

    def produce_rows(self, name, rows):
        """Send one JSON record per row to topic `name`. Rows of type bytes are sent unchanged."""
        values = (row if isinstance(row, bytes) else msgspec.json.encode(row) for row in rows)
        self.log.send([Message(self.get_topic_name(name), value) for value in values])

    def read_records(self, name):
        start_offsets = dict.fromkeys(list_partitions(self.log, self.get_topic_name(name)), 0)
        return [
            record for batch in read_to_end(self.log, start_offsets) for record in batch.records
        ]

    def close(self):
        for process in self.processes:
            process.kill()
        self.log.close()
