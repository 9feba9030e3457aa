"""The effect of verdicts on the scores of other videos, on synthetic data."""

from collections import Counter, namedtuple
from statistics import fmean, median_low

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import logit

from coclick.catalogue.video_tags import Role
from coclick.events.records import Verdict
from coclick.tagging.scoring.verdict_calibration import MIN_SAMPLED_VERDICTS
from tests.support.taggers import build_pipeline, compute_results

Pair = namedtuple("Pair", "video tag")


def get_most_published_pairs(scores):
    """Return the published pairs of the most frequently published tag."""
    published = sorted(Pair(*pair) for pair, score in scores.items() if score >= 0.5)
    [(tag, count)] = Counter(pair.tag for pair in published).most_common(1)
    assert count >= 12
    return [pair for pair in published if pair.tag == tag]


def get_added_scores(results):
    pairs = ((result.video, tag) for result in results for tag in result.tags if not tag.given)
    return {(video, tag.tag): tag.score for video, tag in pairs}


def assert_only_that_tag_is_halved(before, after, unjudged):
    assert all(after.get(pair, 0) <= before[pair] / 2 for pair in unjudged)
    others = [pair for pair, score in before.items() if pair[1] != unjudged[0].tag and score > 0.1]
    assert [after[pair] for pair in others] == pytest.approx([before[p] for p in others], abs=0.02)


def test_repeatedly_rejected_tag_is_halved_without_retraining(harness):
    pairs = get_most_published_pairs(before := harness.compute_scores())
    harness.add_verdicts("reject", pairs[3:])
    assert_only_that_tag_is_halved(before, harness.compute_scores(), pairs[:3])
    harness.add_verdicts("clear", pairs[3:])
    assert harness.compute_scores() == before


@pytest.mark.parametrize("source", ["verdicts", "rejected_tags"])
def test_repeatedly_rejected_tag_stays_halved_after_retraining(harness, sample, source):
    pairs = get_most_published_pairs(before := harness.compute_scores())
    rejected = dict(pairs[3:])
    events = [*sample.videos, *(Verdict(*pair, "reject") for pair in rejected.items())]
    if source == "rejected_tags":
        events = [
            replace(video, rejected_tags=(rejected[video.video],))
            if video.video in rejected
            else video
            for video in sample.videos
        ]
    after = get_added_scores(compute_results(events, sample.clicks, min_score=0.01).values())
    assert_only_that_tag_is_halved(before, after, pairs[:3])


def test_few_or_low_confidence_rejections_barely_lower_a_tag(harness, sample):
    pairs = get_most_published_pairs(before := harness.compute_scores())
    tag = pairs[0].tag
    unlikely = [
        Pair(video.video, tag)
        for video in sample.videos
        if (video.video, tag) not in before and not video.tags
    ]
    harness.add_verdicts("reject", unlikely, confidence=0.01)
    harness.add_verdicts("reject", pairs[:2])
    after = harness.compute_scores()
    score_ratios = [after[pair] / before[pair] for pair in pairs[2:]]
    # Scores drop most on videos similar to the two rejected ones.
    assert len(unlikely) > 20 and min(score_ratios) > 0.75 and fmean(score_ratios) > 0.9


def test_expected_rejection_rate_does_not_lower_a_tag(harness):
    pairs = get_most_published_pairs(before := harness.compute_scores())
    harness.add_verdicts("reject", pairs[3:6], confidence=0.7)
    harness.add_verdicts("accept", pairs[6:], confidence=0.7)
    after = harness.compute_scores()
    assert all(after[pair] > 0.9 * before[pair] for pair in pairs[:3])


def test_accepting_one_suggestion_keeps_the_videos_other_scores(harness):
    before = harness.compute_scores()
    [(video, _)] = Counter(video for (video, _), p in before.items() if p > 0.5).most_common(1)
    first, *others = (Pair(*pair) for pair, p in before.items() if pair[0] == video and p > 0.5)
    harness.add_verdicts("accept", [first])
    after = harness.compute_scores()
    assert others and [after[p] for p in others] == pytest.approx([before[p] for p in others], 0.03)


def test_confidence_is_recalibrated_once_enough_verdicts_are_sampled(harness, sample):
    before = harness.compute_scores()
    published = sorted(Pair(*pair) for pair, score in before.items() if score >= 0.5)
    shuffled = [published[index] for index in np.random.default_rng(0).permutation(len(published))]
    unjudged = shuffled[120:]

    def add_verdicts_and_get_shift(pairs, sampled):
        for number, pair in enumerate(pairs):
            verdict = "accept" if number % 5 < 3 else "reject"
            harness.add_verdicts(verdict, [pair], confidence=before[pair], sampled=sampled)
        return harness.tagger.get_verdict_calibrator().global_shift

    assert add_verdicts_and_get_shift(shuffled[:120], sampled=False) == 0
    assert add_verdicts_and_get_shift(shuffled[: MIN_SAMPLED_VERDICTS - 1], sampled=True) == 0
    assert add_verdicts_and_get_shift(shuffled[:120], sampled=True) < 0
    # Accepted tags vote and so change other scores, which only a retrained model accounts for.
    verdicts = [
        verdict
        for by_tag in harness.catalogue.reviews.verdicts.values()
        for verdict in by_tag.values()
    ]
    results = compute_results([*sample.videos, *verdicts], sample.clicks, min_score=0.01)
    after = get_added_scores(results.values())
    assert fmean(before[pair] for pair in unjudged) > 0.75
    assert fmean(after.get(pair, 0) for pair in unjudged) == pytest.approx(0.6, abs=0.08)


def test_sampled_rejections_of_one_tag_do_not_lower_other_tags(harness):
    rejected = get_most_published_pairs(before := harness.compute_scores())
    others = sorted(Pair(*pair) for pair, p in before.items() if p > 0.5 and pair not in rejected)[
        ::4
    ]
    remainder = 0.5
    for pair in others:
        accepted, remainder = divmod(remainder + before[pair], 1)
        harness.add_verdicts(
            "accept" if accepted else "reject", [pair], confidence=before[pair], sampled=True
        )
    harness.add_verdicts("reject", rejected, confidence=0.8, sampled=True)
    assert (
        len(others) > MIN_SAMPLED_VERDICTS
        and abs(harness.tagger.get_verdict_calibrator().global_shift) < 0.05
    )


def test_rejection_has_most_effect_on_a_video_with_the_same_text(harness, sample):
    first, duplicate, other = get_most_published_pairs(harness.compute_scores())[:3]
    videos = {video.video: video for video in sample.videos}
    harness.update_video(replace(videos[first.video], video=duplicate.video))
    before = harness.compute_scores()
    harness.add_verdicts("reject", [first], confidence=0.9)
    after = harness.compute_scores()
    duplicate_drop, other_drop = (
        logit(before[pair]) - logit(after[pair]) for pair in (duplicate, other)
    )
    assert duplicate_drop > other_drop + 0.3 and other_drop > 0


def test_a_catalogue_with_only_accepted_tags_is_fitted_as_if_they_were_given(sample):
    untagged = [replace(video, tags=()) for video in sample.videos]
    verdicts = [
        Verdict(video.video, tag, "accept") for video in sample.videos for tag in video.tags
    ]
    results = compute_results([*untagged, *verdicts], sample.clicks)
    added = [(v.video, tag) for v in sample.videos if not v.tags for tag in results[v.video].tags]
    assert len(added) > 100 and all(tag.confidence for _, tag in added)
    assert fmean(tag.tag in sample.truth[video] for video, tag in added) > 0.85


def test_retag_removes_a_rejected_tag_without_retraining_or_full_retag(sample):
    pipeline = build_pipeline(sample.videos, sample.clicks)
    pipeline.train_and_retag()
    pairs = get_most_published_pairs(before := get_added_scores(pipeline.export_results()))
    pipeline.ingest_events([Verdict(*pair, "reject") for pair in pairs[3:]])
    pipeline.drain_worker(pipeline.retagger)
    after = get_added_scores(pipeline.export_results())
    assert not after.keys() & set(pairs)
    assert {pair for pair, score in before.items() if score > 0.55} - set(pairs) <= after.keys()


def find_first_untagged_slot(catalogue):
    return np.array([next(s for s in catalogue.get_visible_slots() if not catalogue.given[s])])


def compute_text_vote_shares(signals):
    candidates = signals.build_candidates(signals.batch.known_tags)
    shares = candidates.features[:, candidates.feature_names.index("text.share^3")]
    return dict(zip(candidates.pairs.tags.tolist(), shares.tolist(), strict=True))


def test_partially_labelled_video_votes_only_on_its_accepted_tag_and_not_in_training(harness):
    catalogue, tagger = harness.catalogue, harness.tagger
    slots = find_first_untagged_slot(catalogue)
    other = tagger.find_text_neighbours(slots)[Role.UNTAGGED].indices[:1]
    before = compute_text_vote_shares(tagger.build_signals(slots))
    tag = min(before, key=lambda tag: abs(before[tag] - 0.5))
    harness.add_verdicts(
        "accept", [Pair(catalogue.ids[other[0]], catalogue.vocabulary.get_display_spelling(tag))]
    )
    assert catalogue.get_roles(other).tolist() == [Role.REVIEWED]
    after = compute_text_vote_shares(tagger.build_signals(slots))
    assert compute_text_vote_shares(tagger.build_masked_signals(slots)) == before
    assert after.pop(tag) - before.pop(tag) > 1e-3
    assert after == pytest.approx(before, abs=1e-5)


def test_rejection_on_a_neighbour_offsets_an_acceptance(harness):
    catalogue, tagger = harness.catalogue, harness.tagger
    slots = find_first_untagged_slot(catalogue)
    nearest, second = tagger.find_text_neighbours(slots)[Role.UNTAGGED].indices[:2]
    before = compute_text_vote_shares(tagger.build_signals(slots))
    tag = min(before, key=lambda tag: abs(before[tag] - 0.5))
    shares = []
    for verdict, slot in (("accept", nearest), ("reject", second)):
        harness.add_verdicts(
            verdict, [Pair(catalogue.ids[slot], catalogue.vocabulary.get_display_spelling(tag))]
        )
        shares.append(compute_text_vote_shares(tagger.build_signals(slots))[tag])
    assert before[tag] <= shares[1] < shares[0]


def test_reviewed_video_becomes_tagged_at_the_median_tag_count(harness, sample):
    catalogue = harness.catalogue
    slots = find_first_untagged_slot(catalogue)
    median_count = median_low(len(video.tags) for video in sample.videos if video.tags)
    for count in range(1, median_count + 1):
        harness.add_verdicts("accept", [Pair(catalogue.ids[slots[0]], f"tag {count}")])
        assert catalogue.get_roles(slots)[0] == (
            Role.REVIEWED if count < median_count else Role.TAGGED
        )
    harness.clear_verdicts()
    assert catalogue.get_roles(slots)[0] == Role.UNTAGGED
