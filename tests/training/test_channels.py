"""The blend on a synthetic catalogue of uploaders, some of whom never tag."""

from itertools import product
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from coclick.catalogue.blocklist import Blocklist
from coclick.events.records import Video
from coclick.review.queue import ReviewQueue
from coclick.tagging.explanation import explain_video
from coclick.tagging.tagger import Tagger, TaggerOptions
from tests.support.taggers import (
    build_tagger_inputs,
    build_trained_tagger,
    find_slots,
    get_added_tag_names,
    run_to_completion,
)
from tests.training.test_blend import build_tagger_with_refitted_signals

GAMES = ["minecraft", "roblox", "tekken", "fortnite", "zelda", "tetris"]
FILLERS = ["playing", "more", "insane", "finally", "beating", "secret", "update", "challenge"]
SYLLABLES = ["ka", "lo", "mi", "ru", "sen", "tor", "vi", "zan", "bel", "qui"]
UNTAGGED = [
    Video("known", "More insane minecraft", channel="silent"),
    Video("new", "Zorblax Quendal | secret update", channel="silent"),
    Video("japanese", "【鬼灯ノ庭】 secret update", channel="silent"),
]


def make_videos():
    """Each uploader lists the title's name and game, and copies a tag of its own to every video."""
    rng, names = Random(0), ["".join(parts).title() for parts in product(SYLLABLES, repeat=3)]
    rng.shuffle(names)
    videos = []
    for number in range(400):
        channel, game, filler = number % 80, rng.choice(GAMES), " ".join(rng.sample(FILLERS, 2))
        name = " ".join(names.pop() for _ in range(1 + number % 2))
        if number % 3 == 0:
            name = "".join(chr(0x4E00 + rng.randrange(2000)) for _ in range(3)) + "ノ" * (
                number % 2
            )
        title = f"{name} | {filler} {game}" if number % 3 else f"【{name}】 {filler} {game}"
        tags = name, game, f"brand{channel}"
        videos.append(Video(f"v{number}", title, tags=tags, channel=f"c{channel}"))
    return videos


@pytest.fixture(scope="module")
def tagger():
    return build_trained_tagger([*make_videos(), *UNTAGGED], [])


def suggest_tags(tagger, video, videos=None, **options):
    inputs = build_tagger_inputs(videos, []) if videos else tagger.inputs
    tagger = Tagger(inputs, tagger.model, TaggerOptions(**options)).build_indexes()
    return get_added_tag_names(tagger.rank_tags(find_slots(tagger.catalogue, [video]))[0])


def test_a_channel_that_never_tags_gets_the_tag_in_its_title_and_no_other_brand(tagger):
    assert suggest_tags(tagger, "known") == ["minecraft"]
    assert not any("brand" in tag for tag in suggest_tags(tagger, "known", min_score=0))


def test_an_untagged_video_gets_the_tag_that_its_channel_always_lists(tagger):
    videos = [*make_videos(), Video("late", "Finally beating zelda", channel="c7")]
    assert set(suggest_tags(tagger, "late", videos)) == {"zelda", "brand7"}


def test_a_name_in_the_title_becomes_a_new_tag(tagger):
    assert suggest_tags(tagger, "new") == ["Zorblax Quendal"]
    assert suggest_tags(tagger, "japanese") == ["鬼灯ノ庭"]


@pytest.mark.parametrize("options", [{"new_tags": False}, {"only_concepts": True}])
def test_new_tags_can_be_turned_off(tagger, options):
    assert suggest_tags(tagger, "new", **options) == []


def test_a_new_tag_obeys_blocks_and_rejections(tagger, monkeypatch):
    rejected = replace(UNTAGGED[1], rejected_tags=("zorblax-quendal",))
    assert "Zorblax Quendal" not in suggest_tags(tagger, "new", [*make_videos(), rejected])
    monkeypatch.setattr(tagger.inputs, "blocks", Blocklist(["zorblax quendal"]))
    assert "Zorblax Quendal" not in suggest_tags(tagger, "new")


def test_a_new_tag_is_explained_and_offered_for_review(tagger):
    [evidence] = explain_video(tagger, find_slots(tagger.catalogue, ["new"])[0]).tags
    assert (evidence.tag, evidence.words) == ("Zorblax Quendal", ["zorblax", "quendal"])
    run_to_completion((queue := ReviewQueue(seed=0)).refresh_pool(tagger))
    published = {(s.video, s.tag) for s in queue.select_suggestions(tagger, 10**4) if s.published}
    assert {("new", "Zorblax Quendal"), ("japanese", "鬼灯ノ庭")} <= published


def test_a_closed_vocabulary_gets_no_new_tags():
    videos = [replace(video, tags=video.tags[1:2]) for video in make_videos()]
    tagger = build_trained_tagger([*videos, *UNTAGGED], [])
    assert set(suggest_tags(tagger, "new", min_score=0)) <= set(GAMES)


def test_copies_of_a_video_cannot_put_their_tag_on_it(tagger):
    copies = [
        replace(UNTAGGED[0], video=f"copy{n}", channel="abuser", tags=("slur",)) for n in range(9)
    ]
    assert "slur" not in suggest_tags(
        tagger, "known", [*make_videos(), *UNTAGGED, *copies], min_score=0
    )


def test_with_its_channel_held_out_no_feature_depends_on_the_channels_tags(tagger):
    features, videos = [], make_videos()
    for tags in (("minecraft", "zelda"), ("tetris",)):
        changed = [replace(v, tags=tags) if v.channel == "c1" else v for v in videos]
        refitted = build_tagger_with_refitted_signals(
            build_tagger_inputs(changed, []), tagger.model
        )
        slots = find_slots(refitted.catalogue, [videos[1].video])
        signals, names = refitted.build_signals(slots), refitted.catalogue.vocabulary.names
        candidates = signals.build_candidates(signals.batch.known_tags)
        features.append(
            {
                (names[candidates.pairs.tags[pair]], column): candidates.features[pair, column]
                for pair in np.flatnonzero(candidates.is_outside_candidate)
                for column in np.flatnonzero(~candidates.uses_channel)
            }
        )
    assert len(features[0]) > 100
    assert features[0] == pytest.approx(features[1], abs=0.01)


def test_a_catalogue_with_one_channel_is_tagged_like_one_with_none(sample):
    rankings = []
    for channel in ("", "house"):
        videos = [replace(video, channel=channel) for video in sample.videos]
        tagger = build_trained_tagger(videos, sample.clicks)
        untagged = [video.video for video in videos if not video.tags]
        results = zip(
            untagged, tagger.rank_tags(find_slots(tagger.catalogue, untagged)), strict=True
        )
        rankings.append([t.tag in sample.truth[v] for v, ranking in results for t in ranking.tags])
    assert sum(rankings[1]) >= 0.95 * sum(rankings[0])
    assert np.mean(rankings[1]) > 0.85


def test_a_new_upload_gets_its_tags_although_it_has_no_clicks(sample):
    originals = [v for v in sample.videos if v.tags and sample.truth[v.video][0] in v.title.lower()]
    uploads = [Video(f"new{v.video}", v.title, v.description) for v in originals[:30]]
    hit_counts = []
    for clicks in ([], sample.clicks):
        tagger = build_trained_tagger([*sample.videos, *uploads], clicks)
        rankings = tagger.rank_tags(find_slots(tagger.catalogue, [v.video for v in uploads]))
        results = zip(originals, rankings, strict=False)
        hit_counts.append(sum(t.tag in sample.truth[v.video] for v, r in results for t in r.tags))
    assert hit_counts[1] >= 0.9 * hit_counts[0] > len(uploads)
