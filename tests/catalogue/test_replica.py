"""`CatalogueReplica` against a dictionary model, under seeded random writes and outages."""

import random
from collections import deque
from copy import deepcopy
from itertools import compress, count

import numpy as np
import pytest

from coclick.catalogue.edits import Edit
from coclick.errors import UnavailableError
from coclick.events.identity import hash_video_id
from coclick.events.records import Video
from coclick.store.backends.memory import MemoryStore
from coclick.store.primitives import SHARD_COUNT, WriteBatch
from coclick.store.replica import CatalogueReplica
from coclick.store.retention.garbage_collection import free_unused_videos, purge_freed_videos
from coclick.store.tables import videos
from coclick_workers.config.settings import Settings
from coclick_workers.config.tagging import create_catalogue


class ReplicaHarness:
    def __init__(self):
        self.store, self._clock = MemoryStore(), count(1)
        # Short feeds, so that the replica's feed position is often trimmed.
        self.store._feeds = [deque(maxlen=3) for _ in range(SHARD_COUNT)]
        self.replica = CatalogueReplica(self.store, create_catalogue(Settings()))
        self.expected = {}

    def put_video(self, video):
        writes = WriteBatch()
        videos.put_videos(writes, self.store, [Edit(video, (next(self._clock), 0, 0, 0))])
        assert writes.apply(self.store)
        self.expected[video.video] = None if video.deleted else (video.title, video.tags)

    def put_video_id(self, video):
        writes = WriteBatch()
        videos.put_video_ids(writes, {hash_video_id(video): video})
        writes.apply(self.store)
        self.expected[video] = "", ()

    def free_unused_videos(self):
        for shard in range(SHARD_COUNT):
            list(free_unused_videos(self.store, shard, 0))
        purge_freed_videos(self.store, np.array(list(map(hash_video_id, self.expected)), np.int64))
        self.expected = {
            video: fields for video, fields in self.expected.items() if video[0] == "v"
        }

    def get_replica_videos(self):
        catalogue = self.replica.catalogue
        rows = zip(catalogue.ids, catalogue.titles, catalogue.given_spellings, strict=True)
        return {video: (title, tags) for video, title, tags in compress(rows, catalogue.live)}

    def get_expected_videos(self):
        return {video: fields for video, fields in self.expected.items() if fields}


def raise_unavailable(*arguments):
    raise UnavailableError("down")


@pytest.mark.parametrize("seed", range(8))
def test_replica_converges_to_the_store(seed, monkeypatch):
    harness, rng = ReplicaHarness(), random.Random(seed)
    for step in range(600):
        video, choice = f"v{rng.randrange(40)}", rng.random()
        if choice < 0.6:
            harness.put_video(Video(video, f"title {step}", tags=(f"tag{step % 5}",)))
        elif choice < 0.7:
            harness.put_video(Video(video, deleted=True))
        elif choice < 0.85:
            harness.put_video_id(f"junk{rng.randrange(40)}")
        elif choice < 0.88:
            harness.free_unused_videos()
        elif choice < 0.93:
            harness.replica.catch_up(0)
        elif choice < 0.97:
            harness.put_video(Video(video, "just before an outage"))
            with monkeypatch.context() as patch, pytest.raises(UnavailableError):
                patch.setattr(harness.store, "get", raise_unavailable)
                harness.replica.catch_up()
        else:
            assert harness.replica.catch_up()
            assert harness.get_replica_videos() == harness.get_expected_videos()
    harness.replica.catch_up()
    assert harness.get_replica_videos() == harness.get_expected_videos()


def test_rollback_reverts_edits_but_keeps_videos_missing_from_the_store():
    harness = ReplicaHarness()
    harness.put_video(Video("v1", "old"))
    backup = deepcopy((harness.store.shards, harness.store._feeds))
    harness.put_video(Video("v1", "new"))
    harness.put_video(Video("v2", "later"))
    harness.replica.catch_up()
    harness.store.shards, harness.store._feeds = backup
    harness.replica.catch_up()
    assert harness.get_replica_videos() == {"v1": ("old", ()), "v2": ("later", ())}
