"""Reliability is measured with each video's own tags masked."""

from dataclasses import replace

import pytest
from scipy.stats import binomtest

from coclick.evaluation.reliability import Reliability, measure_reliability
from coclick.events.records import Video
from coclick_workers.config.settings import Settings
from coclick_workers.runtime.state.live_tagger import LiveTagger
from tests.support.taggers import run_to_completion
from tests.web.client import build_converged_pipeline
from tests.web.fixture_data import make_query_clicks


def measure_tag_counts(pipeline, **options):
    """Return the sample size, and (suggested, confirmed, given_count) by tag name."""
    tagger = LiveTagger(
        replace(pipeline.settings, min_score=Settings.min_score), pipeline.store
    ).catch_up()
    names, report = (
        tagger.catalogue.vocabulary.names,
        run_to_completion(measure_reliability(tagger, **options)),
    )
    tags = {names[t]: (r.suggested, r.confirmed, r.held) for t, r in report.tags.items()}
    return report.video_count, tags


@pytest.mark.parametrize(("confirmed", "suggested"), [(0, 1), (1, 1), (3, 7), (950, 1000)])
def test_interval_is_wilson_score_interval(confirmed, suggested):
    reliability = Reliability.from_counts(suggested, confirmed, confirmed)
    expected = binomtest(confirmed, suggested).proportion_ci(method="wilson")
    assert (reliability.low, reliability.high) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", ["coclick+wn", "coclick+tp"])
def test_tag_is_predicted_from_other_videos_only(method):
    videos = [
        Video("a", tags=("shared", "odd")),
        Video("b", tags=("shared",)),
        Video("c", tags=("shared",)),
        Video("untagged"),
    ]
    pipeline = build_converged_pipeline(
        videos, make_query_clicks("q", ["a", "b", "c", "untagged"]), method=method
    )
    assert measure_tag_counts(pipeline) == (3, {"shared": (3, 3, 3), "odd": (2, 0, 1)})


def test_blend_never_confirms_tag_unique_to_one_video(blend_pipeline):
    _, tags = measure_tag_counts(blend_pipeline)
    assert {confirmed for _, confirmed, given_count in tags.values() if given_count == 1} == {0}
    suggested, confirmed, _ = map(sum, zip(*tags.values(), strict=True))
    # The synthetic sample gives 70% of the relevant tags.
    assert 0.55 < confirmed / suggested < 0.8


def test_sample_size_is_limited(blend_pipeline):
    videos, tags = measure_tag_counts(blend_pipeline, sample_size=10)
    assert videos == 10
    assert sum(given_count for *_, given_count in tags.values()) <= 10 * 5
