"""Servers and topics that are replaced while a worker runs."""

from contextlib import closing

import kafka
import pytest

from coclick.errors import UnavailableError
from coclick.store.backends.redis import RedisStore
from coclick.store.primitives import Set
from servers import Redis
from tests.faults.proxy import RedisProxy
from tests.support.cli import ignore_unavailable, wait_until
from tests.support.programs import run_server
from tests.support.redis_cluster import NO_PERSISTENCE_OPTIONS, create_client


def test_an_address_that_has_moved_to_a_new_primary_is_followed(redis_server, tmp_path):
    write = [(0, [Set("t", [b"a"], [b"1"])])]
    with (
        run_server(Redis(tmp_path, NO_PERSISTENCE_OPTIONS)) as old,
        closing(RedisProxy(old.port)) as proxy,
    ):
        store = RedisStore(proxy.url, "moved")
        store.apply(write)
        create_client(old).replicaof("127.0.0.1", redis_server.port)
        proxy.port = redis_server.port
        with pytest.raises(UnavailableError):
            store.apply(write)
        assert store.apply(write) == [True]


def test_a_recreated_tags_topic_is_filled_again(cluster):
    topic = cluster.get_topic_name("tags")
    cluster.start_process("run", "--method", "coclick+wn", "--model-interval", 1).wait_for_log(
        "started"
    )
    cluster.produce_rows("videos", [{"video": "v", "tags": ["halo"]}])
    wait_until(cluster.read_results)
    with kafka.KafkaAdminClient(bootstrap_servers=cluster.env["COCLICK_KAFKA"]) as admin:
        admin.delete_topics([topic])
    wait_until(lambda: not cluster.log.describe_topics([topic]))
    cluster.log.create_topic(topic, 4, {})
    assert list(wait_until(lambda: ignore_unavailable(cluster.read_results))) == ["v"]
