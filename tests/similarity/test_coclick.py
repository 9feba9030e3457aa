"""Co-click similarity (equation 1)."""

import numpy as np
import pytest

from coclick.events.records import Click
from coclick.similarity.coclick import compute_coclick_similarity, count_coclicks
from tests.support.taggers import build_tagger_inputs, find_slots, make_session_clicks


def compute_coclick_matrices(clicks, videos, weighted=False):
    """Return dense matrices of C_ij and ω between `videos`."""
    inputs = build_tagger_inputs([], clicks)
    graph, catalogue = inputs.graph, inputs.catalogue
    slots = find_slots(catalogue, videos)
    counts = count_coclicks(graph, catalogue.slots, slots)
    is_usable = catalogue.visible.__getitem__
    similarity = compute_coclick_similarity(graph, catalogue.slots, slots, is_usable, weighted)
    return counts.toarray()[:, slots], similarity.toarray()[:, slots]


def test_counts_and_similarity_match_a_worked_example():
    queries = {"q1": "ab", "q2": "ac", "q3": "bd", "q4": "ac", "q5": "e"}
    clicks = [Click(video, query) for query, videos in queries.items() for video in videos]
    counts, similarity = compute_coclick_matrices(clicks, "abcde")
    assert counts.tolist() == [
        [3, 1, 2, 0, 0],
        [1, 2, 0, 1, 0],
        [2, 0, 2, 0, 0],
        [0, 1, 0, 1, 0],
        [0, 0, 0, 0, 1],
    ]
    assert similarity[0] == pytest.approx([0, 1 / 6**0.5, 2 / 6**0.5, 0, 0])
    assert not similarity[4].any()


def test_similarity_is_the_cosine_of_binary_context_vectors():
    random = np.random.default_rng(0)
    clicked = random.integers(1, 50, (40, 25)) * (random.random((40, 25)) < 0.2)
    clicks = [
        Click(f"v{video}", f"query {query}", count=int(clicked[query, video]))
        for query, video in np.argwhere(clicked)
    ]
    counts, similarity = compute_coclick_matrices(clicks, [f"v{n}" for n in range(25)])
    expected = np.sign(clicked).T @ np.sign(clicked)
    assert (counts == expected).all()
    cosines = expected / np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert similarity == pytest.approx(cosines - np.eye(25), abs=1e-6)


def test_weighting_discounts_sessions_with_many_videos():
    clicks = make_session_clicks("ab", ["a", "c", *map(str, range(79))])
    _, unweighted = compute_coclick_matrices(clicks, "abc")
    _, weighted = compute_coclick_matrices(clicks, "abc", weighted=True)
    assert unweighted[0, 1] == unweighted[0, 2]
    assert weighted[0, 1:] == pytest.approx([2**-0.5 / 2**0.5, 81**-0.5 / 2**0.5])


def test_weighting_discounts_low_weight_edges():
    clicks = [Click("a", "q", count=99), Click("b", "q", count=99), Click("c", "q", count=9)]
    _, weighted = compute_coclick_matrices(clicks, "abc", weighted=True)
    assert weighted[0, 2] == pytest.approx(weighted[0, 1] * np.log(10) / np.log(100))
