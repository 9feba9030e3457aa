"""Migration of the format 1 dump, checked against the dump's raw bytes."""

import struct
from dataclasses import replace
from itertools import islice, zip_longest

import msgspec
import numpy as np
import pytest
import redis

from coclick.catalogue.history import SuggestionHistory
from coclick.errors import CoclickError, UnavailableError
from coclick.events.identity import QUERY_BIT, hash_video_id
from coclick.messaging.protocol import Message
from coclick.store.migrations import lifecycle
from coclick.store.primitives import fetch_values
from coclick.store.tables import counts, models, suggestions
from coclick.store.tables.edges import BY_CONTEXT, BY_VIDEO, StoredGraph, scan_edges
from coclick_workers.runtime.deployment import Deployment, load_recorded_settings
from coclick_workers.runtime.state.live_tagger import LiveTagger
from coclick_workers.runtime.state.migration import migrate_deployment
from coclick_workers.runtime.topics.send_log import read_send_log
from tests.upgrades.dumps import (
    FORMAT_1_SETTINGS,
    read_all_hashes,
    read_dump,
    read_results,
    restore_dump,
    run_all_workers,
)


@pytest.fixture
def deployment(redis_url):
    deployment = restore_dump(1, redis_url)
    deployment.open_state()
    return deployment


def read_dumped_table(name):
    tables = (
        fields for key, fields in read_dump(1)["hashes"].items() if key.endswith(b"}:" + name)
    )
    return [pair for table in tables for pair in table.items()]


def read_dumped_edge_weights(table):
    return {
        (int.from_bytes(node, "little"), peer): weight
        for node, row in read_dumped_table(table)
        for peer, weight in struct.iter_unpack("<qI8x", row)
    }


def test_counts_blocks_erasures_and_the_catalogue_survive(deployment):
    store = deployment.store
    for side in (BY_CONTEXT, BY_VIDEO):
        weights = {(node, entry.peer): entry.weight for node, entry in scan_edges(store, side)}
        assert weights == read_dumped_edge_weights(side.table.encode())
    clicks = sum(int(value) for field, value in read_dumped_table(b"counts") if field == b"clicks")
    assert counts.read_totals(store).clicks == clicks > 1000
    live_tagger, published = LiveTagger(FORMAT_1_SETTINGS, store), read_results(deployment)
    live_tagger.catch_up()
    assert live_tagger.inputs.blocks.tags == {"music"}
    deployment.control.sync_rules()
    assert deployment.hasher.hash_user("erased") in deployment.control.rules.erased_contexts
    given = dict(
        zip(live_tagger.catalogue.ids, map(set, live_tagger.catalogue.given_spellings), strict=True)
    )
    assert given == {
        result.video: {tag.tag for tag in result.tags if tag.given} for result in published
    }
    assert len(given) > 100


def test_search_terms_that_were_public_stay_so(deployment):
    graph, term_count = StoredGraph(deployment.store), 0
    for result in read_results(deployment):
        edges = graph.read_video_edges(np.array([hash_video_id(result.video)]))
        public = graph.read_query_texts(
            edges.peers[edges.meets_privacy_threshold & (edges.peers & QUERY_BIT > 0)]
        )
        assert set(result.search_terms) <= set(public)
        term_count += len(result.search_terms)
    assert term_count


def test_earlier_suggestions_are_detected_when_written_back(deployment):
    published = read_results(deployment)
    keys = np.array([hash_video_id(result.video) for result in published])
    assert any(
        SuggestionHistory.unpack(packed).suggestions
        for packed in fetch_values(deployment.store, suggestions.TABLE, keys)
    )
    rows = [
        {"video": result.video, "tags": [tag.tag for tag in result.tags]} for result in published
    ]
    deployment.log.send([Message(deployment.topics.videos, msgspec.json.encode(rows))])
    run_all_workers(deployment)
    added = sum(not tag.given for result in published for tag in result.tags)
    assert counts.read_totals(deployment.store).echoes == added > 0


def test_workers_resume_after_the_input_is_deleted(deployment):
    store, log, topics = deployment.store, deployment.log, deployment.topics
    before, manifest = counts.read_totals(store), models.read_manifest(store)
    backfilled = log.partitions[topics.clicks[0], 0].records[0]
    log.delete_records(log.get_end_offsets([(topic, 0) for topic in topics.inputs]))
    rows = [
        {"query_id": "unjoined", "user_query": "late query"},
    ]
    log.send(
        [
            Message(topics.clicks[0], backfilled.value, headers=backfilled.headers),
            Message(topics.clicks[0], msgspec.json.encode(rows)),
            *[Message(topics.clicks[0], b'{"video": "new", "query": "new query"}')] * 100,
        ]
    )
    run_all_workers(deployment)
    assert counts.read_totals(store) == before._replace(clicks=before.clicks + 100)
    assert log.get_end_offsets([(topics.joined, 0)]) == {(topics.joined, 0): 1}
    assert models.read_manifest(store).checkpoint.offset > manifest.checkpoint.offset
    assert read_results(deployment)[0].search_terms == ["new query"]
    assert any(backfilled.key in entry.batches for entry in read_send_log(log, topics))


def test_migrations_that_are_killed_or_run_together_leave_the_same_state(redis_url, deployment):
    def start_migration():
        return migrate_deployment(deployment.store, deployment.log, deployment.topics)

    expected = read_all_hashes(redis_url)
    redis.from_url(redis_url).flushall()
    restore_dump(1, redis_url)
    for step_count in range(1, 8):
        assert len(list(islice(start_migration(), step_count))) == step_count
        with pytest.raises(UnavailableError, match="start this release's workers"):
            load_recorded_settings(FORMAT_1_SETTINGS, deployment.store)
    list(zip_longest(start_migration(), start_migration(), start_migration()))
    assert not lifecycle.is_migration_pending(deployment.store)
    assert read_all_hashes(redis_url) == expected


def test_a_shard_restored_from_before_the_upgrade_is_migrated_again(redis_url, deployment):
    expected, client = read_all_hashes(redis_url), redis.from_url(redis_url)
    client.delete(*client.keys("stored:{stored.5}:*"))
    for key, fields in read_dump(1)["hashes"].items():
        if b"{stored.5}" in key:
            client.hset(key, mapping=fields)
    deployment.open_state()
    assert read_all_hashes(redis_url) == expected


def test_a_worker_with_other_settings_fails_before_it_migrates(redis_url):
    deployment, before = restore_dump(1, redis_url), read_all_hashes(redis_url)
    with pytest.raises(CoclickError, match="written with dimensions 4"):
        Deployment(
            replace(FORMAT_1_SETTINGS, dimensions=8), deployment.log, deployment.store
        ).open_state()
    assert read_all_hashes(redis_url) == before
