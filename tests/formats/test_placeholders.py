"""Placeholders for missing values, and video id normalization."""

import json

import pytest

from coclick.events.records import Click, Reason, Video
from coclick.formats.parsing.parser import Parser, Skipped
from coclick.formats.parsing.payloads import parse_record
from tests.formats.helpers import parse_row

CLICK = {"video": "v1", "query": "halo"}


def parse_click(**fields):
    """Parse through the fast path where it applies, and assert that the parser agrees."""
    [outcome] = parse_record(Parser("clicks"), None, json.dumps(CLICK | fields).encode())
    assert outcome == parse_row(CLICK | fields)
    return outcome


@pytest.mark.parametrize(
    "placeholder", ["undefined", "anonymous", "Guest", "null", "NA", "-", "NaN"]
)
def test_a_placeholder_user_or_session_is_cleared(placeholder):
    assert parse_click(user=placeholder, session=placeholder, query_id=placeholder) == Click(
        "v1", "halo"
    )
    assert parse_click(user=placeholder) == parse_click(session=placeholder) == Click("v1", "halo")


@pytest.mark.parametrize("placeholder", ["(not set)", "(not provided)", "-", "", " ", None])
def test_a_click_without_its_query_or_video_is_skipped(placeholder):
    assert parse_click(query=placeholder) is parse_click(video=placeholder) is Skipped.IGNORED
    assert parse_click(query=placeholder, session="s") == Click("v1", session="s")
    row = {"doc": {"id": placeholder}, "q": "halo"}
    assert parse_row(row, mappings=["video=doc.id"]) is Skipped.IGNORED
    assert parse_row({"id": placeholder, "title": "Rye"}, "videos").reason is Reason.MISSING_FIELD


@pytest.mark.parametrize("query", ["*", "*:*", "{search_term_string}"])
def test_a_match_all_query_is_not_a_context(query):
    assert parse_click(query=query) is Skipped.IGNORED
    assert parse_click(query=query, session="s") == Click("v1", session="s")


@pytest.mark.parametrize("placeholder", [0, -1, "0", "-1", 0.0, "-1.0"])
def test_zero_and_minus_one_mark_a_signed_out_visitor(placeholder):
    assert parse_click(user=placeholder, session=placeholder) == Click("v1", "halo")
    assert parse_row({"video": 0, "user_id": placeholder, "visitor_id": "a"}) == Click(
        "0", user="a"
    )
    assert parse_click(query_id="0").query_id == "0"


@pytest.mark.parametrize(
    ("logged", "query"),
    [
        ("bread+at+home", "bread at home"),
        ("bread%20at%20home", "bread at home"),
        ("%25E3%2583%2591%25E3%2583%25B3", "パン"),
        ("c%2B%2B+tutorial", "c++ tutorial"),
        ("c+++tutorial", "c++ tutorial"),
        ("disney+%20films", "disney+ films"),
        *((query, query) for query in ("c++", "c++11", "disney+", "a + b", "1+1", "50%de", "5%")),
    ],
)
def test_an_encoded_query_is_decoded_idempotently(logged, query):
    assert parse_click(query=logged) == parse_click(query=query) == Click("v1", query)


def test_an_encoded_placeholder_is_not_a_query():
    assert parse_click(query="%2A") is parse_click(query="(not+set)") is Skipped.IGNORED


def test_null_words_are_valid_ids_and_queries():
    assert parse_click(video="NA", query="null", user=1) == Click("NA", "null", "1")
    assert parse_row({"id": "null", "title": "None"}, "videos") == Video("null", "None")


@pytest.mark.parametrize("placeholder", [None, "", "(not set)", float("nan")])
def test_a_blank_alias_falls_back_to_the_next(placeholder):
    row = {
        "video_id": placeholder,
        "sku": "v1",
        "user_id": placeholder,
        "client_id": "c",
        "ts": placeholder,
    }
    assert parse_row(row) == Click("v1", user="c")


def test_a_page_view_whose_video_is_null_is_not_a_click_on_its_url():
    assert parse_row({"video_id": None, "url": "/about", "user": "u"}) is Skipped.IGNORED


@pytest.mark.parametrize(
    ("raw_id", "video"),
    [
        ("https://example.org/a?utm_source=x&UTM_Medium=y", "https://example.org/a"),
        ("https://example.org/w?fbclid=1&v=7&gclid=2#t=3", "https://example.org/w?v=7#t=3"),
        ("example.org/w?v=7&amp;utm_source=x", "example.org/w?v=7"),
        *(
            (unchanged, unchanged)
            for unchanged in ("/w?v=7&site=2", "/w?", "c#", "what?utm_id=x", "007", "1E5")
        ),
    ],
)
def test_tracking_parameters_are_removed_from_urls(raw_id, video):
    assert parse_click(video=raw_id).video == parse_row({"id": raw_id}, "videos").video == video


@pytest.mark.parametrize(
    ("fragment", "is_preserved"),
    [
        *((fragment, False) for fragment in ("#t=30", "#comment-5", "#:~:text=rye", "#")),
        *((fragment, True) for fragment in ("#/watch/7", "#!7", "#video-2", "#7")),
    ],
)
def test_a_page_url_loses_a_fragment_that_does_not_identify_a_video(fragment, is_preserved):
    url = f"/watch{fragment}"
    assert parse_row({"landing_page": url, "q": "a"}).video == (url if is_preserved else "/watch")
    assert parse_click(video=url).video == parse_row({"url": url}, "videos").video == url
