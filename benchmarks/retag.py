"""Retag throughput under each method, at two catalogue sizes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks.measure import (
    Cost,
    compare_costs,
    drain_topics,
    measure_call,
    run_in_subprocess,
    send_sources,
    start_servers,
)
from benchmarks.site import SyntheticSite
from coclick.arrays.types import Array
from coclick.messaging.messages import (
    InvalidationCause,
    ModelRequest,
    build_invalidation_messages,
    encode_message,
)
from coclick.messaging.protocol import Message, list_partitions
from coclick.similarity.neighbours import Similarity
from coclick.store.tables.rows import NeighbourRowTable
from coclick.tagging.methods import METHODS
from coclick.tagging.tagger import TAGGING_BATCH_SIZE, Tagger, TaggerOptions
from coclick_workers.config.settings import Settings
from coclick_workers.ingest.worker import Ingest
from coclick_workers.learn.worker import Learn
from coclick_workers.retag.worker import Retag
from coclick_workers.runtime.deployment import Deployment

_REPETITIONS = 7


def _measure_ingest(settings: Settings, size: int) -> Cost:
    deployment, site = Deployment.connect(settings), SyntheticSite(size)
    send_sources(deployment, site.iter_videos(), site.iter_click_log())
    worker = Ingest(deployment)
    cost = measure_call(lambda: drain_topics(deployment, worker, *deployment.topics.inputs))
    worker.consumer.close()
    return cost


def _measure_learn(settings: Settings) -> Cost:
    deployment = Deployment.connect(settings)
    deployment.on_demand = True
    deployment.log.send([Message(deployment.topics.triplets, encode_message(ModelRequest()))])
    worker = Learn(deployment)
    cost = measure_call(lambda: drain_topics(deployment, worker, deployment.topics.triplets))
    worker.consumer.close()
    return cost


def skip_backlog(deployment: Deployment) -> None:
    log, topics = deployment.log, deployment.topics
    end_offsets = log.get_end_offsets(list_partitions(log, topics.touched))
    consumer = log.subscribe(
        topics.get_group_id("retag"), [topics.touched], end_offsets.__getitem__
    )
    while not consumer.positions:
        consumer.poll(0.05)
    consumer.commit(end_offsets)
    consumer.close()


def _store_required_rows(tagger: Tagger, rows: NeighbourRowTable, slots: Array) -> None:
    """Store only the neighbour rows that tagging `slots` reads. A full retag would store all."""
    inputs = tagger.inputs

    def read_or_compute_rows(similarity: Similarity, keys: Array) -> Sequence[bytes]:
        missing = keys[np.array([not row for row in rows.read(similarity, keys)], bool)]
        for start in range(0, len(missing), TAGGING_BATCH_SIZE):
            chunk = missing[start : start + TAGGING_BATCH_SIZE]
            computed_rows = tagger.neighbours.compute_rows(inputs.catalogue.slots.find(chunk))
            rows.write(similarity, chunk, tagger.neighbours.pack_rows(computed_rows))
        return rows.read(similarity, keys)

    row_loader, tagger.neighbours._row_loader = tagger.neighbours._row_loader, read_or_compute_rows
    tagger.rank_tags(slots)
    tagger.neighbours._row_loader = row_loader


def _build_batch_timer(deployment: Deployment, worker: Retag, method: str) -> Callable[[], Cost]:
    """Return a function that times a new batch of invalidations until its results are in Kafka."""
    live_tagger, touched = worker.live_tagger, deployment.topics.touched
    assert live_tagger.tagger
    live_tagger.tagger = Tagger(
        live_tagger.inputs, live_tagger.tagger.model, TaggerOptions(method=method)
    ).build_indexes()
    random = np.random.default_rng(list(METHODS).index(method))
    batches = list(
        random.choice(
            len(live_tagger.catalogue), (_REPETITIONS + 1, TAGGING_BATCH_SIZE), replace=False
        )
    )
    for slots in batches:
        _store_required_rows(live_tagger.tagger, NeighbourRowTable(deployment.store), slots)

    def retag_batch() -> None:
        keys, cause = live_tagger.catalogue.keys[batches.pop()], InvalidationCause.NEIGHBOUR_EDITED
        deployment.log.send(
            list(build_invalidation_messages(touched, deployment.tag_partition_count, cause, keys))
        )
        drain_topics(deployment, worker, touched)

    retag_batch()
    return partial(measure_call, retag_batch)


def _compare_sizes(*sizes: Settings) -> list[tuple[Cost, Cost, float]]:
    workers = []
    for deployment in map(Deployment.connect, sizes):
        deployment.on_demand = True
        skip_backlog(deployment)
        workers.append((deployment, worker := Retag(deployment)))
        worker.live_tagger.catch_up()
    small, large = workers
    return [
        compare_costs(
            _build_batch_timer(*small, method), _build_batch_timer(*large, method), _REPETITIONS
        )
        for method in METHODS
    ]


def run(size: int) -> Iterator[str]:
    with start_servers() as create_settings:
        sites = {videos: create_settings(retag_interval=0) for videos in (size // 10, size)}
        for videos, settings in sites.items():
            ingest_cost = run_in_subprocess(_measure_ingest, settings, videos)
            yield f"{videos:,} videos, ingest: {ingest_cost}"
            learn_cost = run_in_subprocess(_measure_learn, settings)
            yield f"{videos:,} videos, learn's start and first model: {learn_cost}"
        for method, (small, large, ratio) in zip(
            METHODS, run_in_subprocess(_compare_sizes, *sites.values()), strict=True
        ):
            yield (
                f"{method}: {TAGGING_BATCH_SIZE / small.seconds:,.0f} videos/s ({small}), then"
                f" {TAGGING_BATCH_SIZE / large.seconds:,.0f}/s ({large}):"
                f" {ratio:.2f} times the time per video"
            )
