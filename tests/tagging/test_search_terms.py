"""Search terms: the privacy threshold, spelling variants, and the filtering of queries."""

import pytest

from coclick.events.records import Click, Video
from coclick.similarity.queries import read_public_queries, select_search_terms
from coclick_workers.config.settings import Settings
from tests.support.data import read_sources, require_shared_path
from tests.support.taggers import (
    build_tagger_inputs,
    compute_results,
    find_slots,
    make_query_clicks,
)


def make_clicks_in_sessions(count):
    return [Click("v", "secret", session=f"s{n}") for n in range(count)]


def compute_search_terms(clicks):
    return compute_results([], clicks, method="coclick+wn")["v"].search_terms


PUBLIC = {
    "three users": make_query_clicks("secret", "v"),
    "ten sessions": make_clicks_in_sessions(10),
    "ten anonymous clicks": [Click("v", "secret", count=4), Click("v", "Secret", count=6)],
    "more users than are counted exactly": make_query_clicks("secret", "v", 200),
}
PRIVATE = {
    "two users": make_query_clicks("secret", "v", 2),
    "nine sessions": make_clicks_in_sessions(9),
    "nine anonymous clicks": [Click("v", "secret", count=9)],
    "one user, often": [Click("v", "secret", user="u", count=50)] * 20,
    "one user in many sessions": [Click("v", "secret", "u", f"s{n}") for n in range(30)],
    "one session, often": [Click("v", "secret", session="s", count=50)] * 20,
    "two users and seven sessions": make_query_clicks("secret", "v", 2)
    + make_clicks_in_sessions(7),
    "many users, but of another video": make_query_clicks("secret", "v", 2)
    + make_query_clicks("secret", "w", 5),
    "variants that one user each typed": [
        Click("v", query, user=query) for query in ("secret", "sec ret", "se-cret")
    ],
    "an e-mail address": make_query_clicks("ann@example.org", "v", 50),
    "a phone number": make_query_clicks("call (555) 010-9999", "v", 50),
}


@pytest.mark.parametrize("case", PUBLIC)
def test_a_query_that_meets_the_privacy_threshold_is_a_search_term(case):
    assert compute_search_terms(PUBLIC[case]) == ["secret"]


@pytest.mark.parametrize("case", PRIVATE)
def test_a_rare_or_personal_query_is_not_a_search_term(case):
    assert compute_search_terms(PRIVATE[case]) == []


def test_variants_are_merged_under_their_most_frequent_spelling():
    counts = {"halo": 9, "Battlefield 3": 4, "battlefield  3": 5, "battle field 3": 3, "bf3": 7}
    clicks = [
        click for query, users in counts.items() for click in make_query_clicks(query, "v", users)
    ]
    assert compute_search_terms(clicks + make_query_clicks("battlefield3", "v")) == [
        "battlefield 3",
        "halo",
        "bf3",
    ]


def test_an_uncharacteristic_query_is_excluded_but_a_broad_query_is_not():
    noise_clicks = [Click("w", "narrow", count=900), Click("v", "narrow", count=30)]
    broad = [Click(video, "broad", count=20) for video in ("v", *map(str, range(30)))]
    assert compute_search_terms(noise_clicks + broad) == ["broad"]


def test_ambiguous_and_generated_queries_are_excluded():
    titles = "Chess,Lemon cake,Tax law,Mars rover,Violin,Surfing,Knitting,Volcano,Yoga,Poker"
    dissimilar = [Video(title, title) for title in titles.split(",")]
    similar = [Video(f"halo{n}", f"Halo speedrun, part {n}") for n in range(10)]
    clicks = [
        click for video in dissimilar for click in make_query_clicks("videos", video.video, 5)
    ]
    clicks += [click for video in similar for click in make_query_clicks("halo", video.video, 5)]
    clicks += make_query_clicks("outlet_new_arrivals", "halo0", 9)
    clicks += make_query_clicks("unique_ptr", "c++", 9)
    results = compute_results([*dissimilar, *similar, Video("c++", "Using unique_ptr")], clicks)
    search_terms = [results[video].search_terms for video in ("Chess", "halo0", "c++")]
    assert search_terms == [[], ["halo"], ["unique_ptr"]]


def test_search_terms_from_the_games_click_log():
    [clicks] = read_sources(
        Settings(), [], [require_shared_path("data", "games", "clicks.jsonl.gz")]
    )
    inputs = build_tagger_inputs([], clicks)
    keys = inputs.catalogue.keys[find_slots(inputs.catalogue, ["2670133", "2107458"])]
    warfare, battlefield = read_public_queries(inputs.graph, keys)
    assert "mw3" in select_search_terms(warfare)
    assert "bf3" in select_search_terms(battlefield)
    # It meets the privacy threshold, and is excluded only because it is not characteristic.
    assert "mw3" in [query.text for query in battlefield]
    assert "mw3" not in select_search_terms(battlefield)
