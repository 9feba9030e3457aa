import secrets

import pytest

from coclick.store.backends.memory import MemoryStore
from coclick.store.backends.redis import RedisStore


@pytest.fixture(params=["memory", "redis", "valkey", "redis cluster"])
def create_store(request):
    """A factory of empty stores, for each backend."""
    if request.param == "memory":
        return MemoryStore
    servers = {"redis": "redis_server", "valkey": "valkey", "redis cluster": "redis_cluster"}
    url = request.getfixturevalue(servers[request.param]).url
    return lambda: RedisStore(url, secrets.token_hex(4))


@pytest.fixture
def store(create_store):
    return create_store()
