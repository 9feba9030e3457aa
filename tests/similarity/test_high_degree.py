"""Co-click estimates for videos with more than `MAX_EDGES_PER_NODE` contexts."""

import numpy as np
import pytest

from coclick.events.records import Click, Video
from coclick.similarity.coclick import count_shared_contexts, is_count_estimated
from tests.similarity.test_coclick import compute_coclick_matrices
from tests.support.cli import run_coclick
from tests.support.data import write_jsonl
from tests.support.taggers import (
    build_tagger_inputs,
    compute_results,
    find_slots,
    get_scores_by_tag,
    make_session_clicks,
)


@pytest.mark.parametrize("session_count", [500, 20_000])
def test_identical_clicks_give_similarity_1_at_any_degree(session_count):
    counts, similarity = compute_coclick_matrices(
        make_session_clicks(*["ab"] * session_count), "ab"
    )
    assert counts[0, 1] == pytest.approx(session_count, rel=1e-3)
    assert similarity[0, 1] == pytest.approx(1, rel=1e-3)


def test_default_method_scores_do_not_depend_on_degree():
    videos = [Video("a", tags=("halo",)), Video("b")]
    low_degree_scores, high_degree_scores = (
        get_scores_by_tag(compute_results(videos, make_session_clicks(*["ab"] * n))["b"].tags)
        for n in (500, 20_000)
    )
    assert high_degree_scores["halo"] == pytest.approx(low_degree_scores["halo"], abs=0.01)


def test_partial_overlap_is_estimated_without_scaling_high_weight_edges():
    queries = [Click(video, f"query {n}", count=50) for n in range(100) for video in "ac"]
    clicks = [*make_session_clicks(*["ab"] * 4000, *["a"] * 6000), *queries]
    counts, _ = compute_coclick_matrices(clicks, "abc")
    assert counts[0, 1:] == pytest.approx([4000, 100], rel=0.15)


def test_estimate_is_flagged_and_bounded_by_the_lower_degree():
    inputs = build_tagger_inputs([], make_session_clicks(*["ab"] * 400, *["a"] * 2000))
    graph, table = inputs.graph, inputs.catalogue.slots
    slots = find_slots(inputs.catalogue, "ab")
    assert [is_count_estimated(graph, table.keys[[slot]]) for slot in slots] == [True, False]
    assert 300 < count_shared_contexts(graph, table, slots[0], np.array(slots[1:]))[0] <= 400


def test_explain_marks_estimated_counts(tmp_path):
    clicks = write_jsonl(tmp_path / "clicks", make_session_clicks(*["ab"] * 600, *["cd"] * 3))
    estimated_output, exact_output = (
        run_coclick("explain", video, "--clicks", clicks, "--method", "coclick+wn").stdout
        for video in "ac"
    )
    assert "alike, about 600 shared" in estimated_output
    assert "alike, 3 shared" in exact_output
