"""The format 2 dump, which commit 604e905 wrote, must open whole after its migration."""

from itertools import islice, zip_longest

import numpy as np
import pytest
import redis

from coclick.events.identity import QUERY_BIT
from coclick.events.text import Analyzer
from coclick.similarity.psvs import PROJECTION_ROWS
from coclick.store.migrations import lifecycle
from coclick.store.primitives import scan_pages
from coclick.store.tables import counts, manifests, models, progress
from coclick.store.tables.edges import scan_queries
from coclick_workers.admin.backfill.sender import FileSender
from coclick_workers.admin.backfill.spool import EventSpool, FileOrigin
from coclick_workers.demo.sample import make_sample
from coclick_workers.runtime.state.live_tagger import LiveTagger
from coclick_workers.runtime.state.migration import migrate_deployment
from coclick_workers.runtime.topics.send_log import read_send_log
from tests.upgrades.dumps import (
    read_all_hashes,
    read_dump,
    read_results,
    restore_dump,
    run_all_workers,
)


@pytest.fixture
def deployment(redis_url):
    deployment = restore_dump(2, redis_url)
    assert lifecycle.is_migration_pending(deployment.store)
    deployment.open_state()
    assert not lifecycle.is_migration_pending(deployment.store)
    return deployment


def read_model_arrays(store, part):
    return models.read_part(store, models.read_manifest(store), part)


def test_models_keep_their_id_idf_and_words_but_no_visitor_key(redis_url):
    deployment = restore_dump(2, redis_url)
    store, old_id = deployment.store, models.read_manifest(deployment.store).id
    tagging, queries = (read_model_arrays(store, part) for part in ("tagging", "queries"))
    keys = tagging["signals/audience/contexts"]
    keys = keys[keys & QUERY_BIT == 0]
    assert len(keys) > 100
    deployment.open_state()
    stored = b"".join(
        value for page in scan_pages(store, 0, manifests.TABLE) for value in page.values()
    )
    assert not any(key.tobytes() in stored for key in keys)
    assert models.read_manifest(store).id == old_id
    expected = {path: array for path, array in tagging.items() if path.startswith(("idf.", "l."))}
    np.testing.assert_equal(read_model_arrays(store, "tagging"), expected)
    stems = [stem for _, text in scan_queries(store) for stem in Analyzer().stems(text)]
    is_word = np.isin(queries["u.rows"], np.array(stems) % PROJECTION_ROWS)
    assert 0 < is_word.sum() < len(is_word)
    expected = {path: array[is_word] for path, array in queries.items()}
    np.testing.assert_equal(read_model_arrays(store, "queries"), expected)


def test_manifest_encodes_to_the_stored_bytes(deployment):
    """Saving the next model compares these bytes."""
    [[stored]] = deployment.store.get(manifests.TABLE, [(0, [manifests.LATEST_FIELD])])
    assert manifests.encode_manifests(models.read_manifest(deployment.store)) == stored


def test_results_stand_until_the_pinned_model_is_refitted(deployment):
    store, before = deployment.store, read_results(deployment)
    pinned = models.read_manifest(store)
    old_model = models.load_model(store, pinned)
    deployment.control.append_rules([("pin", pinned.id)])
    assert LiveTagger(deployment.settings, store).catch_up() is None
    run_all_workers(deployment)
    latest, refitted, *_ = manifests.ModelRegistry.read(store).manifests
    assert (refitted.id, refitted.features) == (pinned.id, latest.features)
    model, after = models.load_model(store, refitted), read_results(deployment)
    assert model.blend.weights
    np.testing.assert_equal(model.idf, old_model.idf)
    np.testing.assert_equal(model.psvs.video_map.weights, old_model.psvs.video_map.weights)
    assert {result.model for result in after} == {pinned.id}
    assert [(r.video, r.search_terms) for r in after] == [(r.video, r.search_terms) for r in before]
    run_all_workers(deployment)
    assert manifests.ModelRegistry.read(store).find(pinned.id) == refitted


def test_workers_resume_and_a_resent_file_is_not_counted_again(deployment):
    store = deployment.store
    totals, manifest = counts.read_totals(store), models.read_manifest(store)
    clicks = make_sample(videos_per_subject=6, visit_count=1200).clicks
    origin = FileOrigin("sample", 0)
    sender = FileSender(deployment.log, deployment.topics, EventSpool(clicks), origin)
    assert sender.send_file() == (0, len(clicks))
    run_all_workers(deployment)
    assert counts.read_totals(store) == totals
    assert models.read_manifest(store).saved > manifest.saved


def test_the_keys_that_release_0_2_0_reads_its_offsets_from_are_fenced(redis_url, deployment):
    client, dumped = redis.from_url(redis_url), read_dump(2)["hashes"]
    for shard, offsets in enumerate(deployment.store.get_all(progress.TABLE)):
        key = b"stored:{stored.%d}:2:progress" % shard
        assert offsets == dumped[key]
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            client.hgetall(key)


def test_a_shard_restored_from_before_the_upgrade_is_migrated_again(redis_url, deployment):
    expected, client = read_all_hashes(redis_url), redis.from_url(redis_url)
    for shard in (0, 5):
        client.delete(*client.keys(b"stored:{stored.%d}:*" % shard))
        for key, fields in read_dump(2)["hashes"].items():
            if b"{stored.%d}" % shard in key:
                client.hset(key, mapping=fields)
        assert lifecycle.is_migration_pending(deployment.store)
        deployment.open_state()
        assert read_all_hashes(redis_url) == expected


def test_killed_and_concurrent_migrations_leave_the_same_state(redis_url, deployment):
    def start_migration():
        return migrate_deployment(deployment.store, deployment.log, deployment.topics)

    expected, entries = read_all_hashes(redis_url), read_send_log(deployment.log, deployment.topics)
    assert all(entry.file for entry in entries)
    redis.from_url(redis_url).flushall()
    restore_dump(2, redis_url)
    for step_count in range(1, 4):
        assert len(list(islice(start_migration(), step_count))) == step_count
        assert lifecycle.is_migration_pending(deployment.store)
    list(zip_longest(start_migration(), start_migration(), start_migration()))
    assert read_all_hashes(redis_url) == expected
