"""Confidence matches P(relevant) on synthetic catalogues with known ground truth."""

import dataclasses
from random import Random
from statistics import fmean

import numpy as np
import pytest
from msgspec.structs import replace

from coclick.events.records import Video
from coclick.tagging.tagger import Tagger, TaggerOptions
from coclick.training.completeness import estimate_completeness
from coclick_workers.demo.sample import make_sample
from tests.support.taggers import build_tagger_inputs, build_trained_tagger, find_slots


@pytest.fixture(scope="module")
def dataset():
    return make_sample(videos_per_subject=14, visit_count=4000)


def iter_videos(dataset, incomplete_rate):
    """Every fifth video has no tags. Of the others, `incomplete_rate` have half of theirs."""
    rng = Random(0)
    for number, video in enumerate(dataset.videos):
        tags = dataset.truth[video.video]
        if rng.random() < incomplete_rate:
            tags = rng.sample(tags, len(tags) // 2)
        yield replace(video, tags=tuple(tags) if number % 5 else ())


@pytest.fixture(scope="module")
def complete_tagger(dataset):
    return build_trained_tagger(list(iter_videos(dataset, incomplete_rate=0)), dataset.clicks)


def predict_added_tags(tagger, videos):
    rankings = tagger.rank_tags(find_slots(tagger.catalogue, [video.video for video in videos]))
    results = zip(videos, rankings, strict=True)
    return [(video, tag) for video, ranking in results for tag in ranking.tags if not tag.given]


def test_a_complete_catalogue_gains_tags_only_on_its_untagged_videos(dataset, complete_tagger):
    videos = list(iter_videos(dataset, incomplete_rate=0))
    assert complete_tagger.model.blend.weights.confidence.completeness > 0.95
    added = predict_added_tags(complete_tagger, videos)
    assert sum(bool(video.tags) for video, _ in added) <= 3
    assert len(added) > 4 * sum(not video.tags for video in videos)


def test_an_incomplete_catalogue_gains_tags_whose_precision_matches_their_confidence(dataset):
    videos = list(iter_videos(dataset, incomplete_rate=0.6))
    tagger = build_trained_tagger(videos, dataset.clicks)
    tagged = [video for video in videos if video.tags]
    given_count = sum(len(v.tags) for v in tagged)
    relevant_count = sum(len(dataset.truth[v.video]) for v in tagged)
    completeness = tagger.model.blend.weights.confidence.completeness
    assert completeness == pytest.approx(given_count / relevant_count, abs=0.1)
    for group in (tagged, [video for video in videos if not video.tags]):
        added = predict_added_tags(tagger, group)
        hits = [tag.tag in dataset.truth[video.video] for video, tag in added]
        assert sum(hits) > 0.5 * sum(len(dataset.truth[v.video]) - len(v.tags) for v in group)
        assert fmean(hits) > max(0.9, fmean(tag.confidence for _, tag in added) - 0.05)


def test_weak_evidence_does_not_lower_the_completeness_estimate():
    """Otherwise every confidence would be multiplied by ten."""
    probabilities, labels = np.linspace(0.2, 0, 4000), np.arange(4000) % 10 == 0
    assert estimate_completeness(probabilities, np.zeros(4000), labels, video_count=4000) == 1


def test_the_completeness_of_a_small_catalogue_has_low_variance():
    probabilities, draws = np.linspace(0.75, 0.65, 700), np.random.default_rng(0).random((50, 700))
    estimates = [
        estimate_completeness(probabilities, np.zeros(700), row < 0.7, video_count=170)
        for row in draws
    ]
    assert np.std(estimates) < 0.06


def test_a_new_tag_on_the_most_clicked_video_is_added_to_few_videos(dataset, complete_tagger):
    videos, model = list(iter_videos(dataset, incomplete_rate=0)), complete_tagger.model
    clicked = [click.video for click in dataset.clicks]
    index = max(range(len(videos)), key=lambda index: clicked.count(videos[index].video))
    videos[index] = replace(videos[index], tags=(*videos[index].tags, "staff pick"))
    inputs = build_tagger_inputs(videos, dataset.clicks)

    def predict_new_tag(**options):
        added = predict_added_tags(
            Tagger(inputs, model, TaggerOptions(**options)).build_indexes(), videos
        )
        return [tag for _, tag in added if tag.tag == "staff pick"]

    assert {tag.confidence for tag in predict_new_tag(min_score=0)} == {None}
    assert len(predict_new_tag()) <= 2


def test_a_rare_tag_in_the_title_is_not_added_to_a_complete_video(dataset, complete_tagger):
    videos, model = list(iter_videos(dataset, incomplete_rate=0)), complete_tagger.model
    videos[1] = replace(videos[1], tags=(*videos[1].tags, "testing"))
    videos[2] = replace(videos[2], title=f"A test of character: {videos[2].title}")
    tagger = Tagger(
        build_tagger_inputs(videos, dataset.clicks), model, TaggerOptions()
    ).build_indexes()
    assert predict_added_tags(tagger, videos[2:3]) == []


def test_a_name_that_neighbours_predict_badly_needs_direct_evidence():
    """Each person is in a fifth of the films of one genre, and is mostly named in the text."""
    rng, videos = Random(0), []
    genres = {"western": "cowboy sheriff saloon", "horror": "ghost haunted cellar"}
    people = {"western": "Abe Zorn", "horror": "Ida Quill"}
    for number in range(400):
        genre, words = [*genres.items()][number % 2]
        cast = (people[genre],) if rng.random() < 0.2 else ()
        text = " ".join([*rng.choices(words.split(), k=4), *(cast if number % 3 else ())])
        videos.append(Video(f"v{number}", text, tags=(genre, *cast) if number < 320 else ()))
    added = predict_added_tags(build_trained_tagger(videos, []), videos[320:])
    named = {v.video for v in videos[320:] if any(name in v.title for name in people.values())}
    assert {video.video for video, tag in added if tag.tag in people.values()} == named != set()


def test_features_are_matched_by_name_and_an_unknown_name_is_incompatible(sample):
    tagger = build_trained_tagger(sample.videos, sample.clicks)
    blend, before = tagger.model.blend, predict_added_tags(tagger, sample.videos)
    network = blend.weights.network
    reversed_layers = {
        name: array[::-1] for name, array in vars(network).items() if array.ndim == 1
    }
    # The last input is the constant.
    for name in ("direct", "inner"):
        reversed_layers[name] = np.vstack(
            [getattr(network, name)[-2::-1], getattr(network, name)[-1]]
        )
    weights = dataclasses.replace(
        blend.weights, network=dataclasses.replace(network, **reversed_layers)
    )
    reordered = dataclasses.replace(blend, names=blend.names[::-1], weights=weights)
    tagger.model = dataclasses.replace(tagger.model, blend=reordered)
    assert tagger.is_model_compatible()
    after = predict_added_tags(tagger, sample.videos)
    assert [tag.score for _, tag in after] == pytest.approx([t.score for _, t in before], abs=2e-3)
    tagger.model = dataclasses.replace(
        tagger.model, blend=dataclasses.replace(blend, names=(*blend.names, "gone.x"))
    )
    assert not tagger.is_model_compatible()
