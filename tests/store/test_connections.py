"""Connecting and reconnecting to Redis."""

from contextlib import ExitStack, closing
from urllib.parse import quote

import pytest
import redis

from coclick.errors import CoclickError, UnavailableError
from coclick.store.backends.redis import RedisStore
from coclick.store.backends.redis_client import RedisClient
from coclick.store.primitives import SHARD_COUNT, Set
from servers import Redis, reserve_free_port
from tests.faults.proxy import RedisProxy
from tests.service.secured_servers import NAMESPACE, PASSWORD, Certificates, SecuredRedis
from tests.support.cli import ignore_unavailable, wait_until
from tests.support.programs import run_server
from tests.support.redis_cluster import NO_PERSISTENCE_OPTIONS, create_client
from tests.support.redis_sentinel import SERVICE_NAME, RedisSentinel, Sentinel

WRITE = [(shard, [Set("t", [b"a"], [b"1"])]) for shard in range(SHARD_COUNT)]


def wait_for_write(store):
    return (
        wait_until(lambda: ignore_unavailable(lambda: store.apply(WRITE))) == [True] * SHARD_COUNT
    )


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("redis+sentinel://a,b:1/site", "a,b:1/site"),
        ("rediss+sentinel://u:secret@[::1]:1,[::2]/my%20site/3?sentinel_password=secret", None),
        ("redis://:secret@[::1]", "::1:6379"),
    ],
)
def test_the_address_omits_passwords(url, address):
    assert RedisClient(url).address == (address or "[::1]:1,[::2]/my site")


@pytest.mark.parametrize(
    "rest", ["a", "a,/site", "a:port/site", "a/site/first", "a/site?typo=1", ":se/cret@a/site"]
)
def test_a_bad_sentinel_url_is_rejected_before_connecting(rest):
    with pytest.raises(CoclickError, match="host1,host2/NAME"):
        RedisClient(f"redis+sentinel://{rest}")


@pytest.mark.slow
def test_the_primary_is_followed_though_the_first_sentinel_is_down(tmp_path):
    with run_server(RedisSentinel(tmp_path)) as servers:
        store, [(primary, replica)] = (
            RedisStore(f"{servers.url}/3", "site"),
            servers.get_replication_pairs(),
        )
        store.apply(WRITE)
        with pytest.raises(UnavailableError, match="the primary's name"):
            RedisStore(f"{servers.url}typo", "site").apply(WRITE)
        servers.sentinels[0].kill()
        primary.kill()
        assert wait_for_write(store)
        assert list(create_client(replica).info("keyspace")) == ["db3"]


@pytest.mark.slow
def test_sentinels_with_tls_and_a_login_of_their_own(tmp_path):
    files, sentinel = Certificates(tmp_path), Sentinel(tmp_path / "sentinel")
    primary = SecuredRedis(tmp_path / "redis", files)
    primary.options += ["--user", "watcher", "on", ">watching", "&*", "+@all"]
    with run_server(primary), ExitStack() as stack:
        stack.callback(sentinel.kill)
        sentinel.start(
            primary.port,
            *("port 0", f"tls-port {sentinel.port}", "tls-auth-clients no", "tls-replication yes"),
            *(f"tls-{kind}-file {files.server}" for kind in ("cert", "key")),
            *(f"tls-ca-cert-file {files.ca}", "requirepass asking"),
            *(
                f"sentinel auth-user {SERVICE_NAME} watcher",
                f"sentinel auth-pass {SERVICE_NAME} watching",
            ),
        )

        def create_store(
            password=PASSWORD, sentinel_password="asking", host="127.0.0.1", ca=files.ca
        ):
            location = f"coclick:{quote(password, safe='')}@{host}:{sentinel.port}/{SERVICE_NAME}"
            options = f"ssl_ca_certs={ca}&sentinel_password={sentinel_password}"
            return RedisStore(f"rediss+sentinel://{location}?{options}", NAMESPACE)

        assert wait_for_write(create_store())
        for overrides, remedy in [
            ({"password": "mistaken"}, "check the user and password"),
            ({"sentinel_password": "mistaken"}, "sentinel_password"),
            ({"sentinel_password": ""}, "sentinel_password"),
            ({"host": "localhost"}, "name that is on its certificate"),
            ({"ca": files.other_ca}, "ssl_ca_certs"),
        ]:
            with pytest.raises(CoclickError, match=remedy) as error:
                create_store(**overrides).apply(WRITE)
            assert not any(secret in str(error.value) for secret in ("mistaken", "asking"))


@pytest.mark.slow
def test_a_cluster_is_found_again_by_its_url_once_every_node_has_moved(tmp_path):
    def start_single_node_cluster(stack, name):
        options = [
            *NO_PERSISTENCE_OPTIONS,
            "--cluster-enabled",
            "yes",
            "--cluster-port",
            str(reserve_free_port()),
        ]
        options += ["--cluster-announce-ip", "127.0.0.1"]
        node = stack.enter_context(run_server(Redis(tmp_path / name, options)))
        create_client(node).execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        return node

    with ExitStack() as stack:
        old, new = start_single_node_cluster(stack, "old"), start_single_node_cluster(stack, "new")
        proxy = stack.enter_context(closing(RedisProxy(old.port)))
        store = RedisStore(proxy.url, "moved")
        assert wait_for_write(store)
        old.kill()
        proxy.port = new.port
        assert wait_for_write(store)
        assert create_client(new).dbsize() == SHARD_COUNT


@pytest.mark.parametrize(("info", "memory"), [({}, []), ({"used_memory": 5}, [(5, 0)])])
def test_a_server_may_leave_any_field_out_of_info(redis_server, monkeypatch, info, memory):
    monkeypatch.setattr(redis.Redis, "info", lambda client, section: info)
    store = RedisStore(redis_server.url, "terse")
    store.check_eviction_policy()
    assert store.get_memory_usage() == memory
