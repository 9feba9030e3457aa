"""Weighted neighbour voting and tag propagation: equations 6 to 8 of Yao et al. 2013."""

import numpy as np
import pytest

from coclick.arrays.keys import hash_keys
from coclick.events.records import Video
from coclick.tagging.methods import METHODS
from coclick.tagging.scoring.voting import compute_neighbour_votes, compute_propagation_weights
from tests.support.taggers import (
    build_tagger_inputs,
    build_untrained_tagger,
    dense_to_sparse,
    find_slots,
    get_added_tag_names,
    get_scores_by_tag,
    make_session_clicks,
)


def rank_videos(inputs, videos, **options):
    tagger = build_untrained_tagger(inputs, **{"min_score": 0} | options)
    return tagger.rank_tags(find_slots(inputs.catalogue, videos))


def solve_propagation(similarity, tags, damping):
    """Return the fixed point of equation 7."""
    transitions = similarity / similarity.sum(axis=1, keepdims=True)
    return np.linalg.solve(np.eye(len(tags)) - damping * transitions.T, (1 - damping) * tags)


@pytest.fixture(scope="module")
def graph():
    """Symmetric similarities with uneven degrees, and tags."""
    random = np.random.default_rng(0)
    upper = np.triu(random.random((30, 30)) * (random.random((30, 30)) < 0.12), 1)
    upper += np.diag(random.random(29) + 0.1, 1)
    return upper + upper.T, (random.random((30, 6)) < 0.25).astype(float)


def test_neighbour_votes_equal_the_dense_product(graph):
    similarity, tags = graph
    votes = compute_neighbour_votes(
        dense_to_sparse(similarity), lambda videos: dense_to_sparse(tags[videos])
    )
    assert votes.toarray() == pytest.approx(similarity @ tags)


@pytest.mark.parametrize("damping", [0.5, 0.9])
def test_the_local_walk_converges_to_the_full_solve(graph, damping):
    (similarity, tags), videos = graph, np.arange(30)
    weights = compute_propagation_weights(
        videos,
        lambda slots: dense_to_sparse(similarity[slots]),
        hash_keys(videos),
        damping,
        tolerance=1e-5,
    )
    assert weights.toarray() @ tags == pytest.approx(
        solve_propagation(similarity, tags, damping), abs=1e-4
    )


@pytest.mark.parametrize("damping", [0.5, 0.9])
def test_the_taggers_bounded_walk_is_close_to_the_full_solve(damping):
    random = np.random.default_rng(0)
    # Videos on a ring, so that the result depends on the walk's length.
    sessions = [(n + random.choice(5, 3, replace=False)) % 40 for n in list(range(40)) * 3]
    tags = np.eye(8)[np.arange(40) // 5]
    videos = [Video(f"v{n}", tags=(f"t{n // 5}",)) for n in range(40)]
    inputs = build_tagger_inputs(
        videos, make_session_clicks(*([f"v{n}" for n in session] for session in sessions))
    )
    clicked = np.array([np.isin(np.arange(40), session) for session in sessions], float)
    unit_vectors = clicked / np.linalg.norm(clicked, axis=0)
    weights = solve_propagation(unit_vectors.T @ unit_vectors - np.eye(40), np.eye(40), damping)
    # A video's own tags are no evidence for themselves, and scores are shares of the rest.
    np.fill_diagonal(weights, 0)
    expected = weights @ tags / weights.sum(axis=1, keepdims=True)
    rankings = rank_videos(inputs, [v.video for v in videos], method="coclick+tp", damping=damping)
    actual = [
        [get_scores_by_tag(ranking.tags).get(f"t{tag}", 0) for tag in range(8)]
        for ranking in rankings
    ]
    assert abs(np.array(actual) - expected).max() < 0.03


@pytest.fixture(scope="module")
def chain():
    videos = [
        Video("a", "red fox", tags=("stray",), rejected_tags=("Rejected",)),
        Video("b", "red fox", tags=("both", "near", "rejected")),
        Video("c", "red hen", tags=("both",)),
        Video("d", "blue jay", tags=("far",)),
        Video("weak"),
    ]
    return build_tagger_inputs(
        videos, make_session_clicks("ab", "ab", "ab", "ac", "cd", ["d", "weak"], "d", "d")
    )


def test_co_click_scores_match_a_worked_example(chain):
    a, weak = rank_videos(chain, ["a", "weak"], method="coclick+wn")
    b, c = 3 / (4 * 3) ** 0.5, 1 / (4 * 2) ** 0.5
    assert get_scores_by_tag(a.tags) == pytest.approx(
        {"both": 1, "near": b / (b + c), "stray": 0}, abs=1e-4
    )
    assert {tag.confidence for tag in a.tags} == {None}
    # Its only neighbour has all of the vote, but a similarity of only 0.5.
    assert get_scores_by_tag(weak.tags) == {"far": 0.5}


def test_cosine_scores_match_a_worked_example(chain):
    [a] = rank_videos(chain, "a", method="cosine+wn")
    assert get_scores_by_tag(a.tags) == pytest.approx(
        {"both": 1, "near": 1 / 1.5, "stray": 0}, abs=1e-4
    )


def test_only_propagation_reaches_past_the_neighbours(chain):
    assert "far" not in get_added_tag_names(rank_videos(chain, "a", method="coclick+wn")[0])
    assert get_added_tag_names(rank_videos(chain, "a", method="coclick+tp")[0]) == [
        "both",
        "near",
        "far",
    ]


@pytest.mark.parametrize("options", [{"top": 1}, {"min_score": 0.9}])
def test_selection_options_apply_to_added_tags_only(chain, options):
    [a] = rank_videos(chain, "a", method="coclick+wn", **options)
    assert [(tag.tag, tag.given) for tag in a.tags] == [("both", False), ("stray", True)]


@pytest.mark.parametrize("method", METHODS)
def test_a_video_with_no_neighbours_keeps_its_tags_and_gets_none(method):
    [ranking] = rank_videos(
        build_tagger_inputs([Video("v", tags=("own",))], []), "v", method=method
    )
    assert get_scores_by_tag(ranking.tags) == {"own": 0}
