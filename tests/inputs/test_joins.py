"""Joining clicks with separate search events by query id."""

from itertools import permutations

import pytest

from tests.inputs.ingestion import read_edge_weights, read_query_weights
from tests.support.pipeline import InMemoryPipeline


def make_search(query_id, text="halo"):
    return {"query_id": query_id, "user_query": text}


def make_click(query_id, user=None):
    attributes = {"object": {"object_id": "v1"}}
    ids = {"query_id": query_id, "client_id": user}
    return {"action_name": "click", "event_attributes": attributes, **ids}


def ingest_in_order(*events):
    pipeline = InMemoryPipeline()
    for event in events:
        pipeline.send_clicks(event)
    return pipeline


@pytest.mark.parametrize(
    "events", list(permutations([make_search("q"), make_click("q", "a"), make_click("q", "b")]))
)
def test_searches_and_clicks_join_in_any_order(events):
    pipeline = ingest_in_order(*events)
    assert read_query_weights(pipeline.store, "v1") == {"halo": 2}
    assert pipeline.read_totals().clicks == 2


def test_a_click_counts_under_its_user_while_its_query_is_missing():
    pipeline = ingest_in_order(make_click("q", "a"), make_search("another"))
    assert (
        pipeline.read_totals().clicks,
        pipeline.read_edge_weights(),
        read_query_weights(pipeline.store, "v1"),
    ) == (1, [1], {})


def test_a_joined_click_counts_once_for_its_user_or_else_its_query_id():
    events = [
        make_search("q"),
        make_search("r"),
        make_click("q", "a"),
        make_click("r", "a"),
        make_click("q"),
        make_click("r"),
    ]
    once, twice = ingest_in_order(*events), ingest_in_order(*events, *events)
    assert read_query_weights(once.store, "v1") == {"halo": 3}
    assert read_edge_weights(twice.store) == read_edge_weights(once.store)


def test_privacy_rules_apply_to_joined_queries():
    pipeline = InMemoryPipeline()
    for number, users in enumerate(["ab", "abc", "abcd"]):
        text = ["rare", "common", "ann@example.org"][number]
        pipeline.send_clicks(
            make_search(number, text), *(make_click(number, user) for user in users)
        )
    assert pipeline.converge_and_get_results()["v1"]["search_terms"] == ["common"]
    assert read_query_weights(pipeline.store, "v1") == {"rare": 2, "common": 3}
