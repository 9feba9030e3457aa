"""The six methods of Tsikrika et al. 2009, and tags from a list of concepts."""

import pytest

from coclick.events.records import Click, Video
from coclick.signals.bag_of_words import build_tag_matrix
from coclick.signals.query_match import QUERY_METHODS, QueryMatchSignal
from tests.support.taggers import (
    build_trained_tagger,
    compute_results,
    find_slots,
    get_added_tag_names,
    make_query_clicks,
)

TAGS = ("red car", "cars", "boat")
VIDEOS = [Video(name, tags=TAGS) for name in ("a", "b", "c", "d", "e", "f")]
CLICKS = [
    *make_query_clicks("Red  Car", "a", 6),
    *make_query_clicks("fast car", "a", 3),
    *make_query_clicks("fast car", "b"),
    *make_query_clicks("red cars", "c"),
    *make_query_clicks("sea", "d"),
    *make_query_clicks("red car", "e", 2),
]


@pytest.fixture(scope="module")
def tagger():
    return build_trained_tagger(VIDEOS, CLICKS)


def compute_nonzero_scores(tagger, video, tag):
    vocabulary = tagger.catalogue.vocabulary
    pair = build_tag_matrix([{vocabulary.find(tag): 1}], len(vocabulary))
    batch = tagger.build_batch(find_slots(tagger.catalogue, [video]))
    scores = QueryMatchSignal(batch).compute_method_scores(pair)
    assert tuple(scores) == QUERY_METHODS
    return {method: float(score) for method, [score] in scores.items() if score}


def smooth_probability(p_video, p_collection):
    return 0.2 * p_video + 0.8 * p_collection


# The videos' queries have 8 words between them. Two have "red"; two have "car", and three its stem.
def test_scores_of_a_video_whose_query_equals_the_tag(tagger):
    red, car = 6 / 18, 9 / 18
    assert compute_nonzero_scores(tagger, "a", "red car") == pytest.approx(
        {
            "exact": 6 / 9,
            "lm": (red * car) ** 0.5,
            "lm_stem": (red * car) ** 0.5,
            "lms": (smooth_probability(red, 2 / 8) * smooth_probability(car, 2 / 8)) ** 0.5,
            "lms_stem": (smooth_probability(red, 2 / 8) * smooth_probability(car, 3 / 8)) ** 0.5,
            "clickgraph": 1,
        }
    )


def test_a_partial_match_scores_only_by_smoothing_and_the_click_graph(tagger):
    assert compute_nonzero_scores(tagger, "b", "red car") == pytest.approx(
        {
            "lms": (smooth_probability(0, 2 / 8) * smooth_probability(1 / 2, 2 / 8)) ** 0.5,
            "lms_stem": (smooth_probability(0, 2 / 8) * smooth_probability(1 / 2, 3 / 8)) ** 0.5,
            "clickgraph": 1,
        }
    )


def test_an_inflected_word_needs_stemming(tagger):
    assert compute_nonzero_scores(tagger, "b", "cars") == pytest.approx(
        {"lm_stem": 1 / 2, "lms_stem": smooth_probability(1 / 2, 3 / 8)}
    )
    assert set(compute_nonzero_scores(tagger, "c", "red car")) == {"lm_stem", "lms", "lms_stem"}


@pytest.mark.parametrize(("video", "tag"), [("a", "boat"), ("d", "red car"), ("f", "red car")])
def test_smoothing_scores_zero_for_a_video_with_none_of_the_words(tagger, video, tag):
    assert compute_nonzero_scores(tagger, video, tag) == {}


def test_a_query_below_the_privacy_threshold_is_ignored(tagger):
    assert set(compute_nonzero_scores(tagger, "e", "red car")) == {"clickgraph"}


def test_every_method_is_a_feature_of_the_blend(tagger):
    slots = find_slots(tagger.catalogue, "a")
    tags = tagger.catalogue.build_tag_matrix(slots)
    candidates = tagger.build_signals(slots, tags).build_candidates(tags)
    assert all(
        candidates.features[:, candidates.feature_names.index(f"queries.{method}")].any()
        for method in QUERY_METHODS
    )


@pytest.fixture(scope="module")
def concept_results(tmp_path_factory):
    concepts = tmp_path_factory.mktemp("concepts") / "concepts.txt"
    concepts.write_text("Formula One\n\nFlood\nAirport\n")
    clicks = [
        *make_query_clicks("formula one", "exact"),
        *make_query_clicks("floods in ghent", "stemmed"),
        *make_query_clicks("one direction", "partial"),
        Click("exact", "formula one", count=500),
        *make_query_clicks("formula one", "stray"),
        *make_query_clicks("cats", "stray", 15),
        *make_query_clicks("airport", "private", 2),
    ]
    return compute_results([Video("titled", "Delays at the airport")], clicks, concepts=concepts)


def test_concepts_tag_a_catalogue_that_has_no_tags(concept_results):
    assert {video: get_added_tag_names(result) for video, result in concept_results.items()} == {
        "exact": ["Formula One"],
        "stemmed": ["Flood"],
        "titled": ["Airport"],
        "partial": [],
        "stray": [],
        "private": [],
    }
    assert {tag.confidence for result in concept_results.values() for tag in result.tags} == {None}


def test_a_concept_is_added_without_a_confidence_when_the_blend_is_fitted(sample, tmp_path):
    (concepts := tmp_path / "concepts.txt").write_text("Zeppelin")
    video = sample.videos[0].video
    clicks = [*sample.clicks, *make_query_clicks("zeppelin", video, 12)]
    tagger = build_trained_tagger(sample.videos, clicks, concepts=concepts)
    [ranking] = tagger.rank_tags(find_slots(tagger.catalogue, [video]))
    assert [tag.tag for tag in ranking.tags if tag.confidence is None] == ["Zeppelin"]
    assert len(ranking.tags) > 1
