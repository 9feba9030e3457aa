"""The blend on a synthetic catalogue: training, label leakage, and the fallback scores."""

from copy import copy
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from msgspec import structs

from coclick.arrays import sparse
from coclick.events.records import Video
from coclick.tagging.scoring.blend import Blend
from coclick.tagging.tagger import Tagger, TaggerOptions
from coclick.training import fitting
from coclick.training.calibration import fit_calibration
from coclick.training.fitting import fit_blend, fit_signals
from tests.support.taggers import (
    build_tagger_inputs,
    build_trained_tagger,
    compute_results,
    find_slots,
    get_added_tag_names,
    make_session_clicks,
    run_to_completion,
)


@pytest.fixture(scope="module")
def tagger(sample):
    return build_trained_tagger(sample.videos, sample.clicks)


def rank_videos(tagger, videos):
    return tagger.rank_tags(find_slots(tagger.catalogue, [video.video for video in videos]))


def refit_blend(tagger, previous_blend=None):
    return run_to_completion(fit_blend(copy(tagger), previous_blend or Blend()))


def build_tagger_with_refitted_signals(inputs, model):
    """Use the PSVS and network of `model`, with the signals fitted to `inputs`."""
    tagger = Tagger(inputs, model, TaggerOptions()).build_indexes()
    refitted = fit_signals(tagger)
    blend = replace(model.blend, sample=refitted.sample, learnt=refitted.learnt)
    tagger.model = replace(model, blend=blend)
    return tagger


def test_untagged_videos_get_their_relevant_tags(sample, tagger):
    untagged = [video for video in sample.videos if not video.tags]
    rankings = zip(untagged, rank_videos(tagger, untagged), strict=True)
    tags = [
        (tag, tag.tag in sample.truth[v.video]) for v, ranking in rankings for tag in ranking.tags
    ]
    assert all(tag.confidence == tag.score for tag, _ in tags)
    assert np.mean([is_relevant for _, is_relevant in tags]) > 0.85
    assert sum(is_relevant for _, is_relevant in tags) > 0.85 * sum(
        len(sample.truth[v.video]) for v in untagged
    )


def test_a_wrong_given_tag_ranks_last_but_is_still_listed(sample, tagger):
    tagged, random = [video for video in sample.videos if len(video.tags) > 1], Random(0)
    mislabelled = {}
    for video in tagged[:20]:
        unrelated = [v for v in tagged if not set(v.tags) & set(sample.truth[video.video])]
        wrong = random.choice(random.choice(unrelated).tags)
        mislabelled[video.video] = structs.replace(video, tags=(wrong, *video.tags))
    inputs = build_tagger_inputs(
        [mislabelled.get(v.video, v) for v in sample.videos], sample.clicks
    )
    rankings = rank_videos(
        build_tagger_with_refitted_signals(inputs, tagger.model), mislabelled.values()
    )
    for video, ranking in zip(mislabelled.values(), rankings, strict=True):
        last = [tag for tag in ranking.tags if tag.given][-1]
        assert last.tag == video.tags[0]
        assert last.score < 0.2


def compute_masked_features(tagger, video):
    slots = find_slots(tagger.catalogue, [video.video])
    no_tags = sparse.truncate_rows(tagger.catalogue.build_tag_matrix(slots), 0)
    candidates = tagger.build_signals(slots).build_candidates(no_tags)
    names = [tagger.catalogue.vocabulary.names[tag] for tag in candidates.pairs.tags]
    return {
        (tag, feature): value
        for feature, values in zip(candidates.feature_names, candidates.features.T, strict=True)
        for tag, value in zip(names, values.tolist(), strict=True)
    }


def test_no_feature_of_a_training_video_depends_on_its_masked_tags(sample, tagger):
    """They could leak through its text vector, two-hop votes, tag counts or match precision."""
    video = next(v for v in sample.videos if sample.truth[v.video][0] in v.title.lower())
    unrelated = next(
        v for v in sample.videos if v.tags and v.tags[-1] not in sample.truth[video.video]
    )
    unique_tag = video.title.lower()
    features = []
    for tags in (sample.truth[video.video], (unrelated.tags[-1], unique_tag)):
        videos = [structs.replace(v, tags=tuple(tags)) if v is video else v for v in sample.videos]
        inputs = build_tagger_inputs(videos, sample.clicks)
        features.append(
            compute_masked_features(build_tagger_with_refitted_signals(inputs, tagger.model), video)
        )
    for expected_feature in (
        "two_hops.share^1",
        "frequency.groups",
        "words.mentions precision",
        "queries.mentions precision",
    ):
        assert any(
            value for (_, feature), value in features[0].items() if feature == expected_feature
        )
    assert features[0] == pytest.approx(features[1], abs=1e-5)


def test_random_tags_give_chance_level_scores(sample):
    """Label leakage anywhere in training would give precision or confidence above chance."""
    random, names = Random(0), [f"label{n}" for n in range(40)]
    videos = [structs.replace(v, tags=tuple(random.sample(names, 4))) for v in sample.videos]
    tagger = build_trained_tagger(videos, sample.clicks)
    assert refit_blend(tagger).precision < 0.16
    given = [
        tag.confidence
        for ranking in rank_videos(tagger, videos)
        for tag in ranking.tags
        if tag.given
    ]
    assert np.mean(given) == pytest.approx(4 / 40, abs=0.02)


def test_a_worse_refit_is_not_adopted(tagger, monkeypatch):
    fit_network, previous_blend = fitting.fit_network, tagger.model.blend
    monkeypatch.setattr(
        fitting,
        "fit_network",
        lambda features, labels, *rest: fit_network(features, labels[::-1], *rest),
    )
    refit = refit_blend(tagger, previous_blend)
    assert not refit.adopted
    assert refit.blend.weights.network is previous_blend.weights.network
    assert refit.precision > 0.5


def test_a_better_refit_is_adopted(tagger):
    blend = tagger.model.blend
    worse = replace(blend.weights.network, direct=blend.weights.network.direct * 0)
    refit = refit_blend(tagger, replace(blend, weights=replace(blend.weights, network=worse)))
    assert refit.adopted
    assert refit.blend.weights.network is not worse


def test_calibration_maps_overconfident_logits_to_the_hit_rate_monotonically():
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, 50_000)
    hits = random.random(50_000) < 1 / (1 + np.exp(-logits))
    calibration, probes = (
        fit_calibration(2 * logits + 1, hits, np.ones(len(hits))),
        np.linspace(-2, 2, 200),
    )
    assert calibration(2 * probes + 1) == pytest.approx(1 / (1 + np.exp(-probes)), abs=0.06)
    assert (np.diff(calibration(2 * probes + 1)) > 0).all()


def test_with_few_tagged_videos_only_supported_tags_are_added_and_none_has_a_confidence():
    videos = [
        Video("halo1", "Halo glitch on Valhalla", tags=("baking", "halo", "xbox")),
        Video("halo2", "Halo speedrun", tags=("halo", "xbox")),
        Video("halo3", "Halo trailer review", tags=("halo", "xbox", "trailer")),
        Video("cake", "Lemon cake with icing, step by step", tags=("baking",)),
        Video("clicked", "Untitled"),
        Video("titled", "Halo ending"),
        Video("weak", "A review of garden sheds, fences, gates and ponds"),
        Video("unrelated", "Moon landing"),
    ]
    clicks = make_session_clicks(
        *[["halo1", "halo2", "clicked"]] * 5,
        *[["halo2", "halo3", "clicked"]] * 2,
        *[["cake"], ["weak"]] * 30,
        ["cake", "weak"],
    )
    results = compute_results(videos, clicks)
    assert {tag.confidence for result in results.values() for tag in result.tags} == {None}
    assert set(get_added_tag_names(results["clicked"])[:2]) == {"halo", "xbox"}
    assert get_added_tag_names(results["titled"]) == ["halo", "xbox"]
    for video in ("weak", "unrelated", "cake"):
        assert get_added_tag_names(results[video]) == []
    assert [tag.tag for tag in results["halo1"].tags if tag.given] == ["halo", "xbox", "baking"]
