"""Managed services' limits on the size of a key and of a request."""

import random
import secrets

import numpy as np
import pytest
import redis

from coclick.store.backends.redis import RedisStore
from coclick.store.backends.redis_keys import BUCKET_COUNT
from coclick.store.primitives import SHARD_COUNT, Set, WriteBatch
from coclick.store.tables import edges
from tests.support.redis_cluster import create_client


@pytest.fixture
def namespace():
    return secrets.token_hex(4)


@pytest.fixture
def requests(monkeypatch):
    sent, execute_command = [], redis.client.Pipeline.execute_command

    def record_command(pipeline, *arguments):
        sent.append(arguments)
        return execute_command(pipeline, *arguments)

    monkeypatch.setattr(redis.client.Pipeline, "execute_command", record_command)
    return sent


def click_one_video(store, context_count):
    """Click from two visitors per context, so that the edges have sketches as well as spills."""
    contexts = np.repeat(np.random.default_rng(1).integers(2**62, size=context_count), 2)
    ones = np.ones(len(contexts), np.int64)
    videos, visitors = ones * SHARD_COUNT, np.tile([1000, 2000], context_count)
    clicks, writes = (
        edges.ClickColumns(contexts, videos, visitors, ones, ones, 0 * ones),
        WriteBatch(),
    )
    edges.merge_clicks(writes, edges.BY_VIDEO, videos, contexts, clicks)
    assert writes.apply(store)


def test_no_key_holds_much_of_a_table_even_of_one_videos_edges(redis_server, namespace):
    store, client = RedisStore(redis_server.url, namespace), create_client(redis_server)
    click_one_video(store, 10_000)
    chunks = [b"name/tagging/%d" % chunk for chunk in range(300)]
    store.apply([(0, [Set("model", chunks, chunks)])])
    for table, fields in (("clicked.spill", 9500), ("clicked.sketches", 10_000), ("model", 300)):
        sizes = [client.hlen(key) for key in client.keys(f"{namespace}:*:{table}*")]
        assert sum(sizes) == fields
        assert max(sizes) < 2 * fields / BUCKET_COUNT


def test_the_script_declares_every_key_that_it_writes(redis_server, namespace, requests):
    click_one_video(RedisStore(redis_server.url, namespace), 2000)
    [(_, _, count, *arguments)] = requests
    assert set(create_client(redis_server).keys(f"{namespace}:*")) < set(arguments[:count])


@pytest.mark.parametrize("table", ["rules", "videos"])
def test_no_request_has_over_3999_arguments(redis_server, namespace, requests, table):
    store = RedisStore(redis_server.url, namespace)
    # All in one bucket.
    fields = [(number * BUCKET_COUNT).to_bytes(8) for number in range(9000)]
    random.Random(1).shuffle(fields)
    store.apply([(0, [Set(table, fields, fields)])])
    assert store.get(table, [(0, fields)]) == [fields]
    assert max(map(len, requests)) <= 3999
