"""A deployment on a site's existing topics."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from threading import Event

import pytest
from kafka import KafkaAdminClient, KafkaProducer

from coclick.errors import CoclickError
from coclick.messaging.protocol import Message, list_partitions
from coclick.store.tables import counts
from coclick_workers.config.settings import Settings
from coclick_workers.ingest.worker import Ingest
from coclick_workers.runtime import loop
from coclick_workers.runtime.deployment import Deployment
from tests.support.cli import ignore_unavailable, run_expecting_error, wait_until

DAY_SECONDS = 86_400


def encode_click(count):
    """Encode a click. With counts that are powers of ten, a total shows which clicks were read."""
    return b'{"video": "v1", "query": "halo", "count": %d}' % count


@pytest.fixture
def ingest(cluster):
    """A function that runs ingest in-process until it has caught up, and returns the totals."""

    def run_ingest(**settings):
        servers = {name: cluster.env[f"COCLICK_{name.upper()}"] for name in ("kafka", "redis")}
        settings["trust_click_counts"] = True
        deployment = Deployment.connect(
            Settings(namespace=cluster.namespace, partitions=1, **servers, **settings)
        )
        worker, log, stop = Ingest(deployment), deployment.log, Event()
        group, inputs = deployment.topics.get_group_id("ingest"), deployment.topics.inputs
        end_offsets = cluster.log.get_end_offsets(list_partitions(cluster.log, *inputs))

        def is_caught_up():
            return (
                ignore_unavailable(lambda: cluster.log.get_committed_offsets(group)) == end_offsets
            )

        with closing(log), closing(worker.consumer), ThreadPoolExecutor() as pool:
            future = pool.submit(
                loop.run_worker_loop,
                worker,
                log,
                loop.RetryPolicy("ingest", stop, loop.LoopHealth()),
            )
            try:
                wait_until(lambda: future.done() or is_caught_up())
            finally:
                stop.set()
            future.result()
        return counts.read_totals(deployment.store)

    return run_ingest


def test_configured_topic_and_group_names_are_used(cluster, kafka, ingest):
    web, app, catalogue, tags, rejects, team = (
        f"site-{cluster.namespace}-{name}"
        for name in ("web", "app", "catalogue", "tags", "rejects", "team")
    )
    for name, partitions in ((web, 2), (app, 1), (catalogue, 1)):
        cluster.log.create_topic(name, partitions, {})
    cluster.log.send(
        [
            Message(web, encode_click(1), partition=0),
            Message(web, encode_click(10), partition=1),
            Message(app, encode_click(100)),
            Message(app, b"not a click"),
            Message(catalogue, b'{"video": "v2"}'),
        ]
    )
    totals = ingest(
        clicks_topic=(web, app),
        videos_topic=catalogue,
        tags_topic=tags,
        rejects_topic=rejects,
        group_prefix=team,
    )
    assert (totals.clicks, totals.videos, totals.rejected) == (111, 1, 1)
    assert cluster.log.get_end_offsets([(tags, 0), (rejects, 0)]) == {(tags, 0): 0, (rejects, 0): 1}
    defaults = [cluster.get_topic_name(name) for name in ("clicks", "videos", "tags", "rejects")]
    assert not cluster.log.describe_topics(defaults)
    with KafkaAdminClient(bootstrap_servers=kafka.address) as admin:
        offsets = admin.list_group_offsets(f"{team}.ingest")[f"{team}.ingest"]
    expected_offsets = {(web, 0): 1, (web, 1): 1, (app, 0): 2, (catalogue, 0): 1}
    assert (
        expected_offsets.items()
        <= {tuple(partition): commit.offset for partition, commit in offsets.items()}.items()
    )


@pytest.mark.parametrize("start", ["earliest", "time", "latest"])
def test_start_setting_applies_only_to_first_run(cluster, kafka, ingest, start):
    now = datetime.now(UTC).timestamp()
    clicks, videos = cluster.get_topic_name("clicks"), cluster.get_topic_name("videos")
    for name in (clicks, videos):
        cluster.log.create_topic(name, 1, {})
    with KafkaProducer(bootstrap_servers=kafka.address) as producer:
        for topic, value, days in (
            (videos, b'{"video": "v2"}', 3),
            (clicks, encode_click(1), 3),
            (clicks, encode_click(10), 1),
        ):
            producer.send(topic, value, timestamp_ms=int((now - days * DAY_SECONDS) * 1000)).get()
    expected_count = {"earliest": 11, "time": 10, "latest": 0}[start]
    if start == "time":
        start = datetime.fromtimestamp(now - 2 * DAY_SECONDS, UTC).isoformat()
    assert ingest(start=start).clicks == expected_count
    # Clicks that arrive while no worker runs are not skipped, and the catalogue is read in full.
    cluster.produce_rows("clicks", [encode_click(100)])
    for totals in (ingest(start=start), ingest()):
        assert (totals.clicks, totals.videos) == (expected_count + 100, 1)
    with pytest.raises(CoclickError, match="--start 2020-01-01 cannot take effect"):
        ingest(start="2020-01-01")


def test_added_partition_is_assigned_when_rejoin_outlasts_poll(cluster, kafka):
    topic, group = cluster.get_topic_name("clicks"), cluster.get_topic_name("group")
    cluster.log.create_topic(topic, 1, {})
    with closing(cluster.log.subscribe(group, [topic], lambda _: 0)) as consumer:

        def poll_and_count_partitions(timeout):
            consumer.poll(timeout)
            return len(consumer.positions)

        def has_both_partitions():
            (member,) = admin.describe_groups([group])[group]["members"]
            return "[0, 1]" in str(member["member_assignment"])

        wait_until(lambda: poll_and_count_partitions(1) == 1)
        with KafkaAdminClient(bootstrap_servers=kafka.address) as admin:
            admin.create_partitions({topic: 2})
            wait_until(lambda: poll_and_count_partitions(0) == 0, 30)
            wait_until(has_both_partitions, 30)
        wait_until(lambda: poll_and_count_partitions(1) == 2, 20)


def test_invalid_start_setting_is_rejected(ingest):
    with pytest.raises(CoclickError, match="earliest or latest"):
        ingest(start="yesterday")


@pytest.mark.parametrize(
    ("command", "flag"), [("ingest", "--clicks-topic"), ("send", "--videos-topic")]
)
def test_user_named_input_topic_is_never_created(cluster, sample_files, command, flag):
    typo, files = cluster.get_topic_name("cilcks"), sample_files if command == "send" else []
    assert f"{typo} does not exist" in run_expecting_error(
        command, flag, typo, *files, env=cluster.env
    )
    assert not cluster.log.describe_topics(
        [typo, cluster.get_topic_name("clicks"), cluster.get_topic_name("videos")]
    )
