"""A worker that restarts from its snapshot produces the same results as one without it."""

import io
import logging
import mmap
import os
import pickle
import time
from copy import deepcopy
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from coclick.arrays import mapped
from coclick.messaging.protocol import Message
from coclick.similarity import search
from coclick.store import replica
from coclick_workers.demo.sample import make_sample
from coclick_workers.learn.worker import Learn
from coclick_workers.retag import published, worker
from coclick_workers.runtime.deployment import Deployment
from coclick_workers.runtime.loop import IntervalTimer
from coclick_workers.runtime.state import snapshot
from tests.support.cli import wait_until
from tests.support.data import get_added_tags
from tests.support.pipeline import InMemoryPipeline


class SnapshotPipeline(InMemoryPipeline):
    def __init__(self, directory, **settings):
        super().__init__(**settings)
        self.directory, self.snapshot_path = directory, directory / "coclick.retag"
        self.restart()

    def restart(self, **changes):
        settings = replace(self.settings, **{"cache": str(self.directory)} | changes)
        deployment = Deployment(settings, self.log, self.store, on_demand=True)
        self.retagger, self.learner = worker.Retag(deployment), Learn(deployment)

    @property
    def is_restored(self):
        """Whether the snapshot was loaded. Valid after a restart, before any step."""
        return len(self.retagger.live_tagger.catalogue) > 0

    def converge_and_get_added_tags(self):
        results = self.converge_and_get_results().items()
        return {video: get_added_tags(result) for video, result in results}


@pytest.fixture(autouse=True)
def _save_snapshot_on_every_change(monkeypatch):
    monkeypatch.setattr(snapshot, "_COOLDOWN_SECONDS", 0)
    monkeypatch.setattr(snapshot, "_COOLDOWN_FACTOR", 0)
    monkeypatch.setattr(worker, "IntervalTimer", lambda _: IntervalTimer(0))


@pytest.fixture
def pipeline(tmp_path):
    pipeline = SnapshotPipeline(tmp_path / "cache", trust_click_counts=True)
    pipeline.send_videos({"video": "source", "title": "A secret title", "tags": ["halo"]})
    pipeline.send_clicks(
        *({"video": v, "query": "my ailment", "count": 100} for v in ("source", "untagged"))
    )
    assert pipeline.converge_and_get_added_tags() == {"source": [], "untagged": ["halo"]}
    return pipeline


def record_calls(monkeypatch, owner, name):
    """Patch `owner.name` to append each call's arguments to the returned list."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("exact_limit", [search.MAX_EXACT_SEARCH_VECTORS, 50])
def test_saving_memory_maps_nearly_all_array_bytes(tmp_path, monkeypatch, exact_limit):
    """Fails if a class that owns large arrays is not `mapped.Remappable`."""
    monkeypatch.setattr(search, "MAX_EXACT_SEARCH_VECTORS", exact_limit)
    pipeline, sample = SnapshotPipeline(tmp_path, method="blend"), make_sample(visit_count=500)
    saves = record_calls(monkeypatch, mapped, "save")
    pipeline.ingest_events(sample.videos, sample.clicks)
    pipeline.train_and_retag()
    _, _, contents, shared, _ = saves[-1]
    with (tmp_path / "file").open("wb+") as file:
        mapped.save(file, "", contents, shared, lambda: None)
    arrays = {}

    class ArrayCollector(pickle.Pickler):
        def persistent_id(self, obj):
            if isinstance(obj, np.ndarray):
                arrays[id(obj)] = obj
            return 0 if isinstance(obj, (np.ndarray, *map(type, shared))) else None

    ArrayCollector(io.BytesIO()).dump(contents)
    unmapped = sum(a.nbytes for a in arrays.values() if not isinstance(a.base, mmap.mmap))
    assert unmapped < 0.01 * sum(array.nbytes for array in arrays.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "exact_limit", [search.MAX_EXACT_SEARCH_VECTORS, 50], ids=["exact", "clustered"]
)
def test_default_method_recomputes_only_what_changed(tmp_path, monkeypatch, exact_limit):
    monkeypatch.setattr(search, "MAX_EXACT_SEARCH_VECTORS", exact_limit)
    pipeline, sample = SnapshotPipeline(tmp_path, method="blend"), make_sample(visit_count=2000)
    pipeline.ingest_events(sample.videos, sample.clicks)
    pipeline.send_verdicts({"video": "v0001", "tag": "odd", "verdict": "accept"})
    pipeline.train_and_retag()
    record_count, running = len(pipeline.read_published_records()), pipeline.retagger
    loads = record_calls(monkeypatch, replica, "read_entries")
    reads = record_calls(monkeypatch, published, "_decode_record")
    indexed = record_calls(monkeypatch, search.VectorIndex, "__init__")
    pipeline.restart()
    pipeline.retag_all()
    assert (loads, reads, indexed, len(pipeline.read_published_records())) == (
        [],
        [],
        [],
        record_count,
    )

    pipeline.restart()
    edited = msgspec.structs.replace(sample.videos[1], title="New", tags=sample.videos[0].tags)
    pipeline.send_videos(edited, {"video": "v0003", "deleted": True})
    pipeline.retag_all()
    assert sum(len(keys) for _, keys in loads) == 2
    assert len(pipeline.read_published_records()) > record_count
    # The worker that was never restarted computes identical results.
    pipeline.retagger, record_count = running, len(pipeline.read_published_records())
    pipeline.retag_all()
    assert len(pipeline.read_published_records()) == record_count


def test_edits_and_blocks_made_during_downtime_are_applied(pipeline):
    pipeline.send_videos({"video": "source", "tags": ["gears", "leak"]})
    pipeline.deployment.control.append_rules([("tag", "leak"), ("term", "*ailment*")])
    pipeline.restart()
    assert pipeline.is_restored
    assert pipeline.converge_and_get_added_tags() == {"source": [], "untagged": ["gears"]}
    assert pipeline.drain_and_get_results()["untagged"]["search_terms"] == []


def test_result_overwritten_during_downtime_is_republished(pipeline):
    pipeline.log.send([Message(pipeline.topics.tags, None, b"untagged")])
    pipeline.restart()
    assert pipeline.converge_and_get_added_tags()["untagged"] == ["halo"]


@pytest.mark.parametrize("refilled", [False, True])
def test_results_lost_by_kafka_are_republished(pipeline, refilled):
    pipeline.log.partitions[pipeline.topics.tags, 0].records.clear()
    pipeline.log.send([Message(pipeline.topics.tags, None, b"other")] * 9 * refilled)
    pipeline.restart()
    assert pipeline.converge_and_get_added_tags() == {"source": [], "untagged": ["halo"]}


def test_snapshot_ahead_of_redis_is_ignored(pipeline):
    shards, feeds = deepcopy((pipeline.store.shards, pipeline.store._feeds))
    pipeline.send_videos({"video": "lost", "title": "Lost in a rollback"})
    pipeline.train_and_retag()
    pipeline.store.shards, pipeline.store._feeds = shards, feeds
    pipeline.restart()
    assert not pipeline.is_restored


def test_replica_is_inconsistent_until_a_rolled_back_video_is_replayed(pipeline):
    store, catalogue_replica = pipeline.store, pipeline.retagger.live_tagger.replica
    shards, feeds = deepcopy((store.shards, store._feeds))
    pipeline.send_videos({"video": "lost", "title": "Lost in a rollback"})
    catalogue_replica.catch_up()
    later, (store.shards, store._feeds) = (store.shards, store._feeds), (shards, feeds)
    catalogue_replica.catch_up()
    assert not catalogue_replica.is_consistent
    store.shards, store._feeds = later
    catalogue_replica.catch_up()
    assert catalogue_replica.is_consistent


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: path.chmod(0o666),
        lambda path: os.utime(path, (0, time.time() - 86_400)),
    ],
    ids=["empty", "truncated", "world-writable", "expired"],
)
def test_invalid_snapshot_is_ignored_and_replaced(pipeline, tmp_path, corrupt):
    # Corrupt a copy, because the running worker has the file memory-mapped.
    (copy := tmp_path / "copy").write_bytes(pipeline.snapshot_path.read_bytes())
    copy.chmod(0o600)
    corrupt(copy.replace(pipeline.snapshot_path))
    pipeline.restart()
    assert not pipeline.is_restored
    assert pipeline.converge_and_get_added_tags()["untagged"] == ["halo"]
    pipeline.restart()
    assert pipeline.is_restored


def test_snapshot_from_other_settings_is_ignored(pipeline, tmp_path):
    (concepts := tmp_path / "concepts.txt").write_text("cooking\n")
    for change in ({"alias": ("halo=Halo 4",)}, {"method": "cosine+wn"}, {"concepts": concepts}):
        pipeline.restart(**change)
        assert not pipeline.is_restored
    pipeline.train_and_retag()
    concepts.write_text("baking\n")
    pipeline.restart(concepts=concepts)
    assert not pipeline.is_restored


def test_snapshot_is_private_and_contains_no_search_term_or_deleted_title(pipeline):
    def find_in_files(text):
        paths = (path for path in pipeline.directory.iterdir() if path.suffix != ".lock")
        return [text in path.read_bytes() for path in sorted(paths)]

    assert pipeline.drain_and_get_results()["untagged"]["search_terms"] == ["my ailment"]
    assert [
        path.stat().st_mode & 0o077 for path in (pipeline.directory, pipeline.snapshot_path)
    ] == [0, 0]
    assert (find_in_files(b"secret title"), find_in_files(b"ailment")) == (
        [True, True],
        [False, False],
    )
    pipeline.send_videos({"video": "source", "deleted": True})
    pipeline.train_and_retag()
    assert find_in_files(b"secret title") == [False, False]


def test_unwritable_directory_only_logs_a_warning(pipeline, caplog):
    pipeline.restart(cache=str(pipeline.snapshot_path / "below a file"))
    with caplog.at_level(logging.WARNING):
        assert pipeline.converge_and_get_added_tags()["untagged"] == ["halo"]
    assert "give another --cache" in caplog.text


def test_killed_worker_resumes_from_its_snapshot(cluster):
    sample, (*_, retag) = make_sample(visit_count=1000), cluster.start_workers()
    cluster.produce_rows("videos", sample.videos)
    cluster.produce_rows("clicks", sample.clicks)
    before = cluster.converge_and_get_results()
    snapshot_path = cluster.env["COCLICK_CACHE"] / f"{cluster.namespace}.retag"
    wait_until(snapshot_path.exists)
    retag.kill()
    cluster.produce_rows("videos", [{"video": "new", "title": "Hello", "tags": ["greeting"]}])
    cluster.start_process("retag").wait_for_log("resuming from")
    assert cluster.converge_and_get_results().keys() == {*before, "new"}


def test_replicas_that_share_a_directory_keep_the_snapshot(pipeline, caplog):
    live_replica = pipeline.retagger.live_tagger.replica

    def save_snapshot(on_progress):
        settings = replace(pipeline.settings, cache=str(pipeline.directory))
        deployment = Deployment(settings, pipeline.log, pipeline.store, on_progress)
        snapshot.SnapshotCache(deployment, "shared").save_if_due(live_replica)
        return snapshot.SnapshotCache(deployment, "shared")

    pipeline.drain_and_get_results()
    # The second replica tries to save between every two blocks of the first.
    assert save_snapshot(lambda: save_snapshot(lambda: None)).load()
    assert "cannot write" not in caplog.text
