"""The review queue, on synthetic data."""

from collections import Counter
from statistics import fmean

import numpy as np
import pytest
from msgspec.structs import replace

from coclick.catalogue.blocklist import Blocklist
from coclick.review import queue as queue_module
from coclick.review.precision import Precision, compute_editor_precision
from coclick.tagging.explanation import explain_tag
from tests.support.taggers import build_tagger_inputs, build_untrained_tagger, run_to_completion


def to_pairs(suggestions):
    return {(item.video, item.tag) for item in suggestions}


def get_published_pairs(harness):
    slots = harness.catalogue.get_visible_slots()
    rankings = zip(slots, harness.tagger.rank_tags(slots), strict=True)
    ids = harness.catalogue.ids
    return {
        (ids[slot], tag.tag) for slot, ranking in rankings for tag in ranking.tags if not tag.given
    }


def test_queue_has_published_and_below_threshold_tags_with_their_scores(harness):
    suggestions, scores = (
        harness.build_queue().select_suggestions(harness.tagger, 10_000),
        harness.compute_scores(),
    )
    assert len(to_pairs(suggestions)) == len(suggestions)
    assert (
        to_pairs(item for item in suggestions if item.published)
        == get_published_pairs(harness)
        < to_pairs(suggestions)
    )
    assert [item.score for item in suggestions] == pytest.approx(
        [scores[item.video, item.tag] for item in suggestions], abs=2e-4
    )
    unpublished = next(item for item in suggestions if not item.published)
    assert explain_tag(harness.tagger, unpublished.slot, unpublished.tag).score == pytest.approx(
        unpublished.score, 0.01
    )


def test_uncertain_tags_on_popular_videos_come_first(harness):
    suggestions = [
        item
        for item in harness.build_queue().select_suggestions(harness.tagger, 10_000)
        if not item.sampled
    ]

    def compute_means(suggestions):
        keys = harness.catalogue.keys[[item.slot for item in suggestions]]
        variances = [item.score * (1 - item.score) for item in suggestions]
        return fmean(variances), np.log1p(harness.tagger.inputs.graph.read_degrees(keys)).mean()

    (variance, clicks), (mean_variance, mean_clicks) = (
        compute_means(suggestions[:20]),
        compute_means(suggestions),
    )
    assert variance > 0.22 > mean_variance and clicks > mean_clicks


def test_a_tenth_is_sampled_uniformly_from_published_tags(harness):
    queue, published, scores = (
        harness.build_queue(),
        get_published_pairs(harness),
        harness.compute_scores(),
    )
    selected = [item for _ in range(200) for item in queue.select_suggestions(harness.tagger, 20)]
    sample = [item for item in selected if item.sampled]
    assert len(sample) == pytest.approx(len(selected) / 10, rel=0.15)
    assert to_pairs(sample) <= published and max(Counter(sample).values()) < 12
    expected = fmean(scores[pair] for pair in published)
    assert fmean(item.score for item in sample) == pytest.approx(expected, abs=0.02)


def test_judged_leased_blocked_and_hidden_pairs_are_excluded_immediately(
    harness, sample, monkeypatch
):
    queue = harness.build_queue()
    suggestions = queue.select_suggestions(harness.tagger, 10_000)
    accepted, rejected, leased, blocked, hidden = suggestions[:5]
    harness.add_verdicts("accept", [accepted])
    harness.add_verdicts("reject", [rejected])
    monkeypatch.setattr(harness.tagger.inputs, "blocks", Blocklist([blocked.tag.upper()]))
    harness.update_video(
        replace(
            next(video for video in sample.videos if video.video == hidden.video), visible=False
        )
    )
    excluded = [
        item for item in suggestions if item.tag == blocked.tag or item.video == hidden.video
    ]
    remaining = queue.select_suggestions(harness.tagger, 10_000, skip=to_pairs([leased]))
    assert to_pairs(remaining) == to_pairs(suggestions) - to_pairs(
        [accepted, rejected, leased, *excluded]
    )


def test_pool_is_limited_but_a_tag_query_searches_beyond_it(harness, monkeypatch):
    suggestions = harness.build_queue().select_suggestions(harness.tagger, 10_000)
    [(spelling, _)] = Counter(item.tag for item in suggestions if item.published).most_common(1)
    tag = harness.catalogue.vocabulary.find(spelling)
    for_tag = harness.build_queue().select_tag_suggestions(harness.tagger, tag, 1000)
    assert to_pairs(for_tag) == to_pairs(item for item in suggestions if item.tag == spelling)
    assert [item.score for item in for_tag] == sorted(
        (item.score for item in for_tag), reverse=True
    )

    monkeypatch.setattr(queue_module, "_POPULAR_POOL_SIZE", 5)
    monkeypatch.setattr(queue_module, "_RANDOM_POOL_SIZE", 5)
    queue = harness.build_queue()
    pooled = queue.select_suggestions(harness.tagger, 10_000)
    assert 0 < len({item.video for item in pooled}) <= 10
    assert to_pairs(queue.select_tag_suggestions(harness.tagger, tag, 1000)) - to_pairs(pooled)
    extra_slots = np.array([item.slot for item in for_tag])
    assert to_pairs(
        queue.select_tag_suggestions(harness.tagger, tag, 1000, extra_slots=extra_slots)
    ) == to_pairs(for_tag)


def test_a_few_videos_can_be_reviewed_before_all_are_scored(harness, monkeypatch):
    monkeypatch.setattr(queue_module, "_INITIAL_POOL_SIZE", 20)
    queue = queue_module.ReviewQueue(seed=1)
    refreshing = queue.refresh_pool(harness.tagger)
    assert any(queue.is_ready for _ in refreshing)
    assert 0 < len({item.video for item in queue.select_suggestions(harness.tagger, 10_000)}) <= 20
    assert queue.is_stale(harness.tagger)
    run_to_completion(refreshing)
    assert to_pairs(queue.select_suggestions(harness.tagger, 10_000)) == to_pairs(
        harness.build_queue().select_suggestions(harness.tagger, 10_000)
    )


def test_an_empty_catalogue_has_an_empty_queue():
    tagger, queue = build_untrained_tagger(build_tagger_inputs([], [])), queue_module.ReviewQueue()
    assert queue.is_stale(tagger) and queue.select_suggestions(tagger, 5) == []
    run_to_completion(queue.refresh_pool(tagger))
    assert not queue.is_stale(tagger) and queue.select_suggestions(tagger, 5) == []


def test_precision_uses_only_sampled_verdicts(harness):
    assert compute_editor_precision(harness.catalogue) == Precision(0, 0, None, 0, 1)
    suggestions = harness.build_queue().select_suggestions(harness.tagger, 150)
    harness.add_verdicts("accept", suggestions[:80], sampled=True)
    harness.add_verdicts("reject", suggestions[80:100], sampled=True)
    harness.add_verdicts("reject", suggestions[100:])
    assert compute_editor_precision(harness.catalogue) == Precision(100, 80, 0.8, 0.7112, 0.8666)
