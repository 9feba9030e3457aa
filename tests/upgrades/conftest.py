import pytest

from servers import Redis
from tests.support.programs import run_server
from tests.support.redis_cluster import NO_PERSISTENCE_OPTIONS


@pytest.fixture
def redis_url(tmp_path):
    """The URL of an empty Redis that no other test uses."""
    with run_server(Redis(tmp_path, NO_PERSISTENCE_OPTIONS)) as server:
        yield server.url
