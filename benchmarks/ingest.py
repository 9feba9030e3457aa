"""`ingest` on real Kafka and Redis, compared with a bare kafka-python poll loop."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import kafka
import msgspec

from benchmarks.measure import (
    Cost,
    compare_costs,
    drain_topics,
    measure_call,
    run_in_subprocess,
    start_servers,
)
from benchmarks.site import SyntheticSite
from coclick.events.records import Click
from coclick.messaging.protocol import MAX_POLL_RECORDS, Log, Message, list_partitions
from coclick_workers.admin.backfill.batching import group_messages
from coclick_workers.config.settings import Settings
from coclick_workers.ingest.worker import Ingest
from coclick_workers.runtime.connections import open_log
from coclick_workers.runtime.deployment import Deployment

_CLICK_COUNT, _HEAD_DEGREE, _REPETITIONS = 400_000, 100_000, 5
_FIELDS = ("video=doc.id", "query=typed")


def _measure_poll_loop(settings: Settings) -> Cost:
    consumer = kafka.KafkaConsumer(
        bootstrap_servers=settings.kafka,
        auto_offset_reset="earliest",
        max_poll_records=MAX_POLL_RECORDS,
    )
    partitions = list_partitions(open_log(settings), *settings.clicks_topic)
    consumer.assign([kafka.TopicPartition(*partition) for partition in partitions])

    def poll_all(remaining_count: int = _CLICK_COUNT) -> None:
        while remaining_count:
            remaining_count -= sum(map(len, consumer.poll(100).values()))

    return measure_call(poll_all)


def _measure_ingest(settings: Settings, warm_up: Sequence[Click]) -> Cost:
    """Time `ingest`, excluding the group join. A warm-up namespace loads the compiled code."""
    # Arrays hold the clicks of many visitors.
    settings = replace(settings, trust_click_counts=True)
    warm_up_deployment = Deployment.connect(
        replace(settings, namespace=f"{settings.namespace}w", clicks_topic=(), field=())
    )
    warm_up_deployment.log.send(
        [Message(warm_up_deployment.topics.clicks[0], msgspec.json.encode(warm_up))]
    )
    drain_topics(
        warm_up_deployment, worker := Ingest(warm_up_deployment), *warm_up_deployment.topics.clicks
    )
    worker.consumer.close()
    deployment = Deployment.connect(settings)
    worker = Ingest(deployment)
    while not worker.consumer.positions:
        worker.consumer.poll(0.01)
    worker.consumer.rewind()
    return measure_call(lambda: drain_topics(deployment, worker, *deployment.topics.clicks))


def _fill_topic(log: Log, topic: str, clicks: Sequence[object], clicks_per_record: int) -> None:
    log.create_topic(topic, 4, {})
    values = (
        msgspec.json.encode(
            clicks[start : start + clicks_per_record] if clicks_per_record > 1 else clicks[start]
        )
        for start in range(0, len(clicks), clicks_per_record)
    )
    for group in group_messages(
        Message(topic, value, partition=index % 4) for index, value in enumerate(values)
    ):
        log.send(group)


def _rename_fields(click: Click) -> dict[str, object]:
    return {"doc": {"id": click.video, "position": 3}, "typed": click.query, "device": "phone"}


def run(size: int) -> Iterator[str]:
    site = SyntheticSite(size)
    ordinary = site.sample_clicks(_CLICK_COUNT)
    streams = {
        "ordinary": (ordinary, 1),
        "with-user-ids": (site.sample_clicks(_CLICK_COUNT, with_users=True), 1),
        "with-field": ([_rename_fields(click) for click in ordinary], 1),
        "100-a-record": (ordinary, 100),
        "one-query": ([Click(f"v{n % _HEAD_DEGREE}", "head") for n in range(_CLICK_COUNT)], 1),
        "one-video": ([Click("head", f"q{n % _HEAD_DEGREE}") for n in range(_CLICK_COUNT)], 1),
    }
    with start_servers() as create_settings:

        def measure_topic(topic: str) -> Cost:
            settings = create_settings(
                clicks_topic=(topic,), field=_FIELDS * (topic == "with-field")
            )
            return run_in_subprocess(_measure_ingest, settings, ordinary[:10])

        for index, (topic, stream) in enumerate(streams.items()):
            _fill_topic(open_log(create_settings()), topic, *stream)
            name, measure_baseline = "the ordinary stream", partial(measure_topic, "ordinary")
            if index < 2:
                name = "the bare loop"
                measure_baseline = partial(
                    run_in_subprocess, _measure_poll_loop, create_settings(clicks_topic=(topic,))
                )
            cost, baseline_cost, ratio = compare_costs(
                partial(measure_topic, topic), measure_baseline, _REPETITIONS
            )
            yield (
                f"{topic}: {_CLICK_COUNT / cost.seconds:,.0f} clicks/s ({cost}), {ratio:.2f} of"
                f" {name}'s {_CLICK_COUNT / baseline_cost.seconds:,.0f}/s ({baseline_cost})"
            )
