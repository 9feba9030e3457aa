"""Repeated clicks, crawlers and personal data in the click log."""

import numpy as np
import pytest

from coclick.events.identity import hash_video_id
from coclick.store.tables.edges import StoredGraph
from tests.inputs.ingestion import read_query_weights
from tests.support.data import Holdout, read_jsonl, read_sources
from tests.support.pipeline import InMemoryPipeline


@pytest.mark.parametrize("visitor_field", ["user", "session"])
def test_a_click_repeated_10_000_times_counts_as_one(visitor_field):
    pipeline, click = InMemoryPipeline(), {"video": "v1", "query": "spam", visitor_field: "bot"}
    pipeline.send_clicks(*[click] * 10_000, click | {"count": 10_000})
    assert read_query_weights(pipeline.store, "v1") == {"spam": 1}
    assert pipeline.converge_and_get_results()["v1"]["search_terms"] == []


SOURDOUGH = {"video": "v1", "query": "sourdough"}
INFLATED_RECORDS = {
    "count": SOURDOUGH | {"count": 100},
    "repeats": [SOURDOUGH] * 100,
    "users": [SOURDOUGH | {"user": number} for number in range(1, 4)],
    "query ids": [
        row
        for number in range(1, 4)
        for row in (
            {"query_id": f"q{number}", "user_query": "sourdough"},
            {"query_id": f"q{number}", "video": "v1", "user": number},
        )
    ],
}


@pytest.mark.parametrize("record", INFLATED_RECORDS.values(), ids=INFLATED_RECORDS)
@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_live_record_is_one_visitor_unless_counts_are_trusted(record, is_trusted):
    pipeline = InMemoryPipeline(method="blend", trust_click_counts=is_trusted)
    pipeline.send_clicks(record)
    assert (read_query_weights(pipeline.store, "v1") == {"sourdough": 1}) != is_trusted
    assert pipeline.converge_and_get_results()["v1"]["search_terms"] == ["sourdough"] * is_trusted


def test_a_live_count_has_no_effect_on_tags(sample):
    def get_results(count):
        pipeline = InMemoryPipeline(method="blend", min_score=None)
        pipeline.ingest_events(sample.videos, sample.clicks)
        pipeline.send_videos({"video": "new", "title": "Unrelated"})
        query = next(click.query for click in sample.clicks if click.query)
        pipeline.send_clicks({"video": "new", "query": query, "count": count})
        results = pipeline.converge_and_get_results()
        return {video: (row["tags"], row["search_terms"]) for video, row in results.items()}

    assert get_results(1000) == get_results(1)


def test_a_user_with_many_sessions_counts_as_one():
    pipeline = InMemoryPipeline()
    pipeline.send_clicks(
        *({"video": "v1", "query": "spam", "user": "bot", "session": n} for n in range(99))
    )
    assert read_query_weights(pipeline.store, "v1") == {"spam": 1}


def test_queries_with_contact_info_create_edges_but_their_text_is_not_stored():
    pipeline, queries = InMemoryPipeline(), ["halo", "ann@example.org", "call (555) 010-9999"]
    pipeline.send_clicks(
        *({"video": "v1", "query": q, "user": n} for q in queries for n in range(20))
    )
    sent = b"".join(
        r.value for partition in pipeline.log.partitions.values() for r in partition.records
    )
    assert b"halo" in sent
    assert b"example" not in sent and b"010-9999" not in sent
    assert list(read_query_weights(pipeline.store, "v1")) == ["halo"]
    assert len(pipeline.read_edge_weights()) == 3
    assert pipeline.converge_and_get_results()["v1"]["search_terms"] == ["halo"]


@pytest.mark.parametrize(
    ("context", "video_count", "expected_edge_count"),
    [("session", 1000, 500), ("session", 1001, 0), ("user", 1001, 0), ("query", 1001, 500)],
)
def test_a_visitor_with_over_1000_videos_links_none(context, video_count, expected_edge_count):
    pipeline = InMemoryPipeline()
    pipeline.send_clicks(*({"video": video, context: "busy"} for video in range(video_count)))
    graph = StoredGraph(pipeline.store)
    contexts = graph.read_video_edges(np.array([hash_video_id("0")])).peers
    assert (
        len(graph.read_context_edges(contexts).peers)
        == len(graph.sample(10**6)[1].peers)
        == expected_edge_count
    )


@pytest.mark.parametrize("method", ["blend", "coclick+wn"])
def test_a_crawler_session_lowers_scores_by_less_than_0_005(method, tmp_path):
    movies = Holdout("movies", tmp_path)

    def compute_scores(*crawled_videos):
        pipeline = InMemoryPipeline(method=method)
        pipeline.ingest_events(*read_sources(pipeline.settings, [movies.videos], [movies.clicks]))
        pipeline.send_session("crawler", *crawled_videos)
        return movies.score_results(pipeline.converge_and_get_results())

    clean, crawled = (
        compute_scores(),
        compute_scores(*(video["video"] for video in read_jsonl(movies.videos))),
    )
    print(method, clean, crawled)
    assert min(clean.values()) > 0.1
    assert all(clean[task] - crawled[task] < 0.005 for task in clean)
