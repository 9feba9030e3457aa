"""Throughput, latency and resource use of the whole pipeline under a steady load."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import numpy as np
from confluent_kafka import Producer

from benchmarks.measure import (
    WAIT_TIMEOUT,
    read_cpu_seconds,
    read_memory_mb,
    send_sources,
    start_deployment,
)
from benchmarks.site import SyntheticSite
from coclick.events.records import Click, Verdict, Video
from coclick.messaging.protocol import list_partitions
from coclick_workers.admin.status.monitor import StatusMonitor, run_wait_steps
from coclick_workers.config.settings import Settings
from coclick_workers.config.topics import Topics
from coclick_workers.runtime.deployment import Deployment
from tests.support.cluster import Cluster, Process

_TICK_SECONDS, _TICKS_PER_PROBE, _SAMPLE_COUNT = 0.1, 5, 6
_CONFIDENT_SCORE, _HIGH_SCORE = 0.5, 0.6


@contextmanager
def _start_loaded_deployment(site: SyntheticSite) -> Iterator[Cluster]:
    """Yield a default deployment whose topics contain the site's catalogue and click log."""
    with start_deployment() as (cluster, settings):
        send_sources(Deployment.connect(settings), site.iter_videos(), site.iter_click_log())
        yield cluster


class _LoadGenerator:
    """Sends clicks, one per record, and probes: changes that are timed to the tags topic."""

    def __init__(self, cluster: Cluster, site: SyntheticSite) -> None:
        self._cluster, self._site = cluster, site
        # kafka-python's producer would take most of a core from the workers.
        self._producer = Producer({"bootstrap.servers": cluster.env["COCLICK_KAFKA"]})
        tags = list_partitions(cluster.log, cluster.get_topic_name("tags"))
        self._reader = cluster.log.assign(tags, cluster.log.get_end_offsets(tags).__getitem__)
        self._videos = site.iter_videos()
        # Video id -> (probe kind, expected substring of the result, send time).
        self.pending_probes: dict[bytes, tuple[str, bytes, float]] = {}
        self.delays = defaultdict[str, list[float]](list)

    def _send(self, topic: str, *rows: object) -> None:
        topic = self._cluster.get_topic_name(topic)
        for value in map(msgspec.json.encode, rows):
            self._producer.produce(topic, value)
        self._producer.poll(0)

    def send_clicks(self, count: int) -> None:
        self._send("clicks", *self._site.sample_clicks(count, with_users=True))

    def send_probe(self, index: int) -> None:
        kind, marker = ("new video", "edit", "verdict")[index % 3], f"probe{index}"
        video = marker if kind == "new video" else (existing := next(self._videos)).video
        self.pending_probes[video.encode()] = kind, marker.encode(), time.time()
        if kind == "new video":
            self._send("clicks", Click(video, self._site.sample_clicks(1)[0].query))
        elif kind == "edit":
            self._send(
                "videos",
                Video(video, existing.title, existing.description, (*existing.tags, marker)),
            )
        else:
            self._send("verdicts", Verdict(video, marker, "accept"))

    def poll_until(self, deadline: float) -> None:
        while True:
            batches = self._reader.poll(max(deadline - time.time(), 0))
            for record in (record for batch in batches for record in batch.records):
                if (probe := self.pending_probes.get(record.key)) and probe[1] in record.value:
                    self.delays[probe[0]].append(record.timestamp / 1000 - probe[2])
                    del self.pending_probes[record.key]
            if time.time() >= deadline:
                return

    def close(self) -> None:
        self._producer.close()
        self._reader.close()


def _sample_gauges(workers: list[Process]) -> list[float]:
    ingest, learn, retag = workers
    return [
        *(worker.read_metric("coclick_lag_records") for worker in (ingest, learn)),
        retag.read_metric("coclick_retag_backlog_videos"),
        *(read_memory_mb("RssAnon", worker.popen.pid) for worker in workers),
    ]


def run(size: int, rate: int, minutes: float) -> Iterator[str]:
    site = SyntheticSite(size)
    with _start_loaded_deployment(site) as cluster:
        workers = ingest, learn, retag = cluster.start_workers()
        cluster.run_command("status", "--wait", timeout=WAIT_TIMEOUT)
        yield f"{size:,} videos are tagged; sending {rate:,} clicks/s for {minutes:g} minutes"

        def read_counters() -> np.ndarray:
            clicks = ingest.read_metric('coclick_events_total{kind="click"')
            retags, models = (
                retag.read_metric("coclick_results_total"),
                retag.output.count("now using"),
            )
            cpu = [read_cpu_seconds(worker.popen.pid) for worker in workers]
            return np.array([time.time(), clicks, retags, models, *cpu])

        load, before, samples = _LoadGenerator(cluster, site), read_counters(), []
        for tick in range(ticks := round(minutes * 60 / _TICK_SECONDS)):
            load.send_clicks(round(rate * _TICK_SECONDS))
            if tick % _TICKS_PER_PROBE == 0:
                load.send_probe(tick // _TICKS_PER_PROBE)
            load.poll_until(before[0] + (tick + 1) * _TICK_SECONDS)
            if (tick + 1) % (ticks // _SAMPLE_COUNT) == 0:
                samples.append(_sample_gauges(workers))
        seconds, clicks, retags, models, *cpu = read_counters() - before
        yield (
            f"counted {clicks / seconds:,.0f} clicks/s, with {retags / clicks:.3f} retags a click"
            f" (full retags included) and {models:.0f} model swaps"
        )
        for worker, cpu_used in zip(workers, cpu, strict=True):
            yield (
                f"{worker.name}: {cpu_used / seconds:.2f} cores,"
                f" {cpu_used / clicks * 1e6:.0f} µs a click,"
                f" {read_memory_mb(pid=worker.popen.pid):,.0f} MB peak"
            )
        names = ["ingest's lag in records", "learn's lag in records", "retag backlog in videos"]
        names += [f"{worker.name}'s MB" for worker in workers]
        for name, column in zip(names, zip(*samples, strict=True), strict=True):
            yield f"{name}, after each sixth: " + ", ".join(f"{value:,.0f}" for value in column)
        deadline = time.time() + 600
        while load.pending_probes:
            assert time.time() < deadline, "some probes never got a result"
            load.poll_until(time.time() + _TICK_SECONDS)
        load.close()
        for kind, delays in load.delays.items():
            median, p99, worst = np.percentile(delays, [50, 99, 100])
            yield f"{kind}: median {median:.2f} s, p99 {p99:.2f} s, worst {worst:.2f} s"
        learn.stop()
        yield _measure_staleness(cluster)


def _measure_staleness(cluster: Cluster) -> str:
    """Compare the published results with those of an exact full retag under the last model."""
    live = cluster.read_results()
    status = StatusMonitor(
        Topics(Settings(namespace=cluster.namespace)), cluster.log, cluster.store
    )
    run_wait_steps(status.wait_for_full_retag, WAIT_TIMEOUT, status.find_problems)
    exact, differing_count, high_score_count = cluster.read_results(), 0, 0
    for video, result in exact.items():
        published_scores, exact_scores = (
            {tag["tag"]: tag["score"] for tag in version["tags"] if not tag["given"]}
            for version in (live[video], result)
        )
        scores = [
            (published_scores | exact_scores)[tag]
            for tag in published_scores.keys() ^ exact_scores.keys()
        ]
        differing_count += any(score >= _CONFIDENT_SCORE for score in scores)
        high_score_count += any(score >= _HIGH_SCORE for score in scores)
    return (
        "confident tags differ from a full retag's"
        f" on {differing_count / len(exact):.2%} of videos;"
        f" by a tag of {_HIGH_SCORE} or more on {high_score_count / len(exact):.2%}"
    )


def run_idle(seconds: int = 60) -> Iterator[str]:
    with _start_loaded_deployment(SyntheticSite(300)) as cluster:
        process = cluster.start_process("run")
        cluster.run_command("status", "--settled", timeout=WAIT_TIMEOUT)
        # A last model and its periodic full retag may still be pending.
        retags = None
        while retags != (retags := process.read_metric("coclick_results_total")):
            time.sleep(1.5 * Settings().model_interval)
        before = read_cpu_seconds(process.popen.pid), process.read_metric("coclick_results_total")
        time.sleep(seconds)
        share = (read_cpu_seconds(process.popen.pid) - before[0]) / seconds
        retags = process.read_metric("coclick_results_total") - before[1]
        yield f"an idle run: {share:.1%} of a core, and {retags:.0f} retags in {seconds} s"
