"""Shared fixtures and the `--quick` option. Servers start on first use, on free loopback ports."""

import logging
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from coclick_workers.demo.sample import make_sample
from servers import Kafka, Redis
from tests.support import data, programs
from tests.support.cluster import Cluster
from tests.support.data import write_jsonl
from tests.support.programs import require_valkey, run_server
from tests.support.redis_cluster import NO_PERSISTENCE_OPTIONS, RedisCluster

# The client logs every retry while a test has the broker down.
logging.getLogger("kafka").propagate = False

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_SLOW_FIXTURES = {"kafka", "redis_server", "valkey", "redis_cluster", "browser"}
# These need no server, but fit many models or start many commands.
_SLOW_FILES = {"test_commands.py", "test_evaluate.py", "test_fields.py", "test_late_tags.py"}


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="skip slow tests, such as those on servers"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: skipped by --quick")
    if config.getoption("quick"):
        config.option.markexpr = "not slow"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        needs_server = _SLOW_FIXTURES.intersection(getattr(item, "fixturenames", ()))
        if needs_server or item.path.name in _SLOW_FILES:
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _skip_external_dependencies_if_quick(request):
    """With `--quick`, skip tests that request an external program or real data at run time."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("quick"):
            patch.setattr(programs, "_skip_if_missing", lambda: pytest.skip("skipped by --quick"))
            patch.setattr(data, "SHARED", data.ROOT / "no real data")
        yield


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with run_server(Kafka(tmp_path_factory.mktemp("kafka"))) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with run_server(Redis(tmp_path_factory.mktemp("redis"), NO_PERSISTENCE_OPTIONS)) as server:
        yield server


@pytest.fixture(scope="session")
def valkey(tmp_path_factory):
    binary = require_valkey()
    with run_server(
        Redis(tmp_path_factory.mktemp("valkey"), NO_PERSISTENCE_OPTIONS, binary)
    ) as server:
        yield server


@pytest.fixture(scope="session")
def redis_cluster(tmp_path_factory):
    with run_server(RedisCluster(tmp_path_factory.mktemp("redis-cluster"))) as servers:
        yield servers


@pytest.fixture
def cluster(kafka, redis_server, tmp_path):
    """A deployment in a unique namespace on the session's servers."""
    with closing(Cluster(kafka.address, redis_server.url, tmp_path)) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def sample():
    """A small synthetic catalogue and click log."""
    return make_sample(videos_per_subject=8, visit_count=3000)


@pytest.fixture(scope="session")
def sample_files(sample, tmp_path_factory):
    """The sample as command-line arguments: --videos FILE --clicks FILE."""
    directory = tmp_path_factory.mktemp("sample")
    videos = write_jsonl(directory / "videos.jsonl", sample.videos)
    return ["--videos", videos, "--clicks", write_jsonl(directory / "clicks.jsonl", sample.clicks)]
