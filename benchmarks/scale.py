"""Memory, disk use and startup time of the worker processes on a large catalogue.

Tagging millions of videos would take hours. So the tags topic is filled with synthetic results of
typical size, and the neighbour rows in Redis are measured on the videos that were retagged.
"""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import redis
from confluent_kafka import Producer

from benchmarks.measure import WAIT_TIMEOUT, read_memory_mb, send_sources, start_deployment
from benchmarks.retag import skip_backlog
from benchmarks.site import SyntheticSite
from coclick.catalogue.history import SuggestionHistory
from coclick.events.identity import hash_video_id
from coclick.events.records import Result, Tag, Video, get_time_ms
from coclick.messaging.messages import compute_partitions
from coclick.messaging.protocol import list_partitions
from coclick.store.tables import suggestions
from coclick.store.tables.counts import read_totals
from coclick.store.tables.edges import BY_VIDEO
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.topics.results import HISTORY_HEADER
from tests.support.cli import wait_until
from tests.support.cluster import Cluster, Process

_EDGE_TABLES = ("contexts", "clicked", "degrees", "queries")
_ROWS_TABLE = "rows.weighted-coclick"
_EDIT_COUNT = 3000


def _fill_tags_topic(cluster: Cluster, site: SyntheticSite, partitions: int) -> None:
    producer, topic = Producer({"bootstrap.servers": cluster.env["COCLICK_KAFKA"]}), "tags"
    now, histories = datetime.now(UTC).replace(microsecond=0), {}
    for index, video in enumerate(site.iter_videos()):
        words = video.tags or video.title.split()[:3]
        tags = [Tag(word, 0.6543, 0.6543, bool(video.tags)) for word in words]
        result = Result(video.video, tags, [site.queries[index // 2]], "standin0", now)
        partition = int(compute_partitions(np.int64(key := hash_video_id(video.video)), partitions))
        added = [(tag.tag, tag.score) for tag in tags if not tag.given]
        history = histories[key] = (
            SuggestionHistory().record_result(added, (), get_time_ms()).pack()
        )
        value, headers = msgspec.json.encode(result), {HISTORY_HEADER: history}
        producer.produce(
            cluster.get_topic_name(topic), value, video.video, partition, headers=headers
        )
        if index % 50_000 == 0 or index == site.size - 1:
            producer.flush()
            suggestions.write_histories(cluster.store, histories)
            histories = {}
    producer.close()


def _measure_redis_memory(cluster: Cluster, size: int) -> tuple[float, str]:
    """Return Redis's bytes per video, and a description of their breakdown."""
    client = redis.Redis.from_url(cluster.env["COCLICK_REDIS"])
    usage = dict.fromkeys(("edges", "model", _ROWS_TABLE, suggestions.TABLE, "catalogue"), 0.0)
    fields, edges = dict.fromkeys((_ROWS_TABLE, BY_VIDEO.degree_table), 0), 0
    for key in client.scan_iter(f"{cluster.namespace}:*"):
        table = key.decode().rpartition(":")[2].partition("#")[0]
        category = "edges" if table.startswith(_EDGE_TABLES) else table
        usage[category if category in usage else "catalogue"] += client.memory_usage(key, samples=0)
        if table in fields:
            fields[table] += client.hlen(key)
        if table == BY_VIDEO.degree_table:
            edges += sum(map(int, client.hvals(key)))
    # Only a clicked video has neighbours.
    usage[_ROWS_TABLE] *= fields[BY_VIDEO.degree_table] / fields[_ROWS_TABLE]
    return sum(usage.values()) / size, (
        f"{usage['edges'] / edges:.0f} for each of {edges:,} edges; for each video"
        f" {usage['catalogue'] / size:.0f} of catalogue,"
        f" {usage[_ROWS_TABLE] / size:.0f} of neighbours and"
        f" {usage[suggestions.TABLE] / size:.0f} of suggestions;"
        f" {usage['model'] / 1e6:.0f} MB of model"
    )


def run(size: int) -> Iterator[str]:
    site = SyntheticSite(size)
    with start_deployment() as (cluster, settings):
        deployment, start_time = Deployment.connect(settings), time.monotonic()
        ingest = cluster.start_process("ingest")
        send_sources(deployment, site.iter_videos(), site.iter_click_log())
        _fill_tags_topic(cluster, site, deployment.tag_partition_count)
        wait_until(
            lambda: read_totals(cluster.store).clicks == site.edges[:, 2].sum(), WAIT_TIMEOUT
        )
        wait_until(lambda: read_totals(cluster.store).videos == size, WAIT_TIMEOUT)
        yield f"{size:,} videos are sent and counted after {time.monotonic() - start_time:.0f} s"

        learn, start_time = cluster.start_process("learn"), time.monotonic()
        wait_until(lambda: "published model" in learn.output, WAIT_TIMEOUT)
        yield f"learn: its first model after {time.monotonic() - start_time:.0f} s"
        time.sleep(2)
        memory = {"learn": _measure_memory(learn, cluster)}
        learn.stop()

        ingest.wait_for_log("started")
        skip_backlog(deployment)
        videos = site.iter_videos()
        for start in ("first start", "restart"):
            retag, seconds = _time_first_result(cluster, islice(videos, _EDIT_COUNT))
            yield f"retag: its first result {seconds:.1f} s after its {start}"
            wait_until(
                lambda process=retag: process.read_metric("coclick_results_total") >= _EDIT_COUNT,
                WAIT_TIMEOUT,
            )
            wait_until(_get_snapshot_path(retag, cluster).exists, WAIT_TIMEOUT)
            memory.setdefault("retag", _measure_memory(retag, cluster))
            retag.stop()

        total, breakdown = _measure_redis_memory(cluster, size)
        yield f"Redis: {total:,.0f} bytes a video ({breakdown})"
        for worker, usage in memory.items():
            anonymous, peak, disk = (byte_count / size for byte_count in usage)
            total += anonymous
            yield f"{worker}: {anonymous:,.0f} bytes a video, peak {peak:,.0f}; on disk {disk:,.0f}"
        yield f"total, excluding disk: {total:,.0f} bytes a video"


def _time_first_result(cluster: Cluster, edited: Iterable[Video]) -> tuple[Process, float]:
    tags = list_partitions(cluster.log, cluster.get_topic_name("tags"))
    before = cluster.log.get_end_offsets(tags)
    cluster.produce_rows("videos", edited)
    retag, start_time = cluster.start_process("retag"), time.monotonic()
    wait_until(lambda: cluster.log.get_end_offsets(tags) != before, WAIT_TIMEOUT)
    return retag, time.monotonic() - start_time


def _get_snapshot_path(worker: Process, cluster: Cluster) -> Path:
    return Path(cluster.env["COCLICK_CACHE"], f"{cluster.namespace}.{worker.name}")


def _measure_memory(worker: Process, cluster: Cluster) -> list[float]:
    """Return the worker's anonymous memory, peak resident memory and snapshot size, in bytes."""
    memory_bytes = [read_memory_mb(field, worker.popen.pid) * 1e6 for field in ("RssAnon", "VmHWM")]
    return [*memory_bytes, _get_snapshot_path(worker, cluster).stat().st_blocks * 512]
