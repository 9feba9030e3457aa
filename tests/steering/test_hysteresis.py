"""An incremental retag republishes a result only if its change exceeds a threshold."""

import random

import pytest

from coclick.events.records import Tag
from coclick.tagging.hysteresis import ResultSummary, exceeds_publish_threshold, has_changed
from coclick.tagging.tagger import Ranking, TaggerOptions
from tests.support.data import get_tags_by_video, read_real_dataset
from tests.support.pipeline import InMemoryPipeline


def should_publish(before, after):
    """Compare two scores of one tag, under a `min_score` of 0.2."""
    old, new = ([Tag("t", score, None, False)] if score >= 0.2 else [] for score in (before, after))
    published = ResultSummary(old, [])
    return exceeds_publish_threshold(
        published,
        Ranking(new, {} if new else {"t": after}, [], False),
        TaggerOptions(min_score=0.2),
    )


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (0.19, 0.21, False),
        (0.21, 0.19, False),
        (0.19, 0.23, True),
        (0.21, 0.17, True),
        (0.50, 0.56, False),
        (0.50, 0.62, True),
    ],
)
def test_hysteresis_at_the_threshold(before, after, expected):
    assert should_publish(before, after) is expected


def test_exact_full_retag_publishes_suppressed_changes():
    incremental, reference = InMemoryPipeline(), InMemoryPipeline()
    for pipeline in (incremental, reference):
        pipeline.send_videos({"video": "a", "tags": ["halo"]})
        for number in range(20):
            pipeline.send_session(f"s{number}", "a", "b")
    before = get_tags_by_video(incremental.converge_and_get_results())
    for pipeline in (incremental, reference):
        pipeline.send_session("alone", "b")
    assert get_tags_by_video(incremental.drain_and_get_results()) == before
    converged = get_tags_by_video(incremental.converge_and_get_results())
    assert before != converged == get_tags_by_video(reference.converge_and_get_results())


def test_one_percent_more_clicks_and_a_new_model_republish_at_most_a_tenth_of_movies():
    videos, clicks = read_real_dataset("movies")
    random.Random(1).shuffle(clicks)
    pipeline, extra_count = InMemoryPipeline(method="blend", min_score=0.2), len(clicks) // 101
    pipeline.send_videos(*videos)
    pipeline.send_clicks(*clicks[:-extra_count])
    pipeline.converge_and_get_results()
    record_count, model = (
        len(pipeline.read_published_records()),
        pipeline.retagger.live_tagger.manifest,
    )
    pipeline.send_clicks(*clicks[-extra_count:])
    pipeline.drain_and_get_results()
    pipeline.train_model()
    pipeline.retagger.live_tagger.catch_up()
    pipeline.retagger.backlog.full_retags.add_periodic()
    pipeline.drain_and_get_results()
    assert pipeline.retagger.live_tagger.manifest.id != model.id
    republished = {record.key for record in pipeline.read_published_records()[record_count:]}
    assert len(republished) <= len(videos) / 10


@pytest.mark.parametrize(
    ("score", "confidence", "expected"),
    [(0.8001, 0.8001, False), (0.8003, 0.8003, True), (0.8, None, True)],
)
def test_only_the_last_digit_of_a_confidence_is_noise(score, confidence, expected):
    published = ResultSummary([Tag("t", 0.8, 0.8, False)], [])
    ranking = Ranking([Tag("t", score, confidence, False)], {}, [], False)
    assert has_changed(published, ranking) is expected
