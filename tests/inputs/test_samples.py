"""OpenSearch UBI's demo log and Metarank's Ranklens events, as those projects publish them."""

import gzip
import random
from collections import defaultdict

import pytest

from coclick.events.identity import ContextHasher
from coclick.store.tables import counts
from tests.inputs.ingestion import read_edge_weights, wait_until_ingested
from tests.support.cli import run_coclick
from tests.support.data import parse_results, read_jsonl, read_sources, require_shared_path
from tests.support.pipeline import InMemoryPipeline

# Each file with its expected numbers of clicks, skipped events and distinct videos.
SAMPLES = pytest.mark.parametrize(
    ("name", "click_count", "skipped_count", "video_count"),
    [
        ("ubi/chorus-demo.ndjson.gz", 298, 3156, 140),
        ("metarank/ranklens-events.jsonl.gz", 46_125, 9800, 2520),
    ],
    ids=["ubi", "metarank"],
)


@SAMPLES
def test_tag_reads_the_sample_without_field_mappings(name, click_count, skipped_count, video_count):
    process = run_coclick("tag", "--clicks", require_shared_path("formats", name))
    assert len(parse_results(process.stdout)) == video_count
    assert f"{skipped_count:,} skipped" in process.stderr
    assert "rejected" not in process.stderr


@SAMPLES
def test_shuffled_kafka_input_gives_the_same_edges_as_the_file(
    cluster, name, click_count, skipped_count, video_count
):
    path, pipeline = require_shared_path("formats", name), InMemoryPipeline(hash_key="key")
    lines = gzip.decompress(path.read_bytes()).splitlines()
    random.Random(1).shuffle(lines)
    cluster.start_process("ingest", COCLICK_HASH_KEY="key").wait_for_log("started")
    cluster.produce_rows("clicks", lines)
    pipeline.ingest_events(*read_sources(pipeline.settings, [], [path]))
    wait_until_ingested(cluster)

    totals = counts.read_totals(cluster.store)
    assert (totals.clicks, totals.passed_over, totals.rejected) == (click_count, skipped_count, 0)
    assert pipeline.read_totals().clicks == click_count
    ambiguous_queries = find_ambiguous_queries(path)
    kafka_edges, file_edges = (
        {
            edge: weight
            for edge, weight in read_edge_weights(store).items()
            if edge[1] not in ambiguous_queries
        }
        for store in (cluster.store, pipeline.store)
    )
    assert kafka_edges == file_edges
    assert len(file_edges) > 0.9 * len(read_edge_weights(pipeline.store))


def find_ambiguous_queries(path):
    """Return the keys of queries that share a query id. Their joins depend on arrival order."""
    keys_by_query_id = defaultdict(set)
    for row in read_jsonl(path):
        if row.get("user_query") and "action_name" not in row:
            keys_by_query_id[row["query_id"]].add(
                ContextHasher("key").hash_and_redact_query(row["user_query"])[0]
            )
    return {query for queries in keys_by_query_id.values() if len(queries) > 1 for query in queries}
