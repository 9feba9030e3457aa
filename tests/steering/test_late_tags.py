"""Editors' tags that are added after suggestions, and write-backs, under the default method."""

import random
import re

import msgspec
import pytest

from tests.support.data import get_added_tags, get_tags_by_video
from tests.support.pipeline import InMemoryPipeline


@pytest.fixture
def videos(sample):
    return [{"tags": []} | msgspec.to_builtins(video) for video in sample.videos]


def build_pipeline(videos, sample):
    pipeline = InMemoryPipeline(method="blend", min_score=0.2)
    pipeline.send_videos(*videos)
    pipeline.ingest_events(sample.clicks)
    return pipeline, pipeline.converge_and_get_results()


def get_vote_weights(pipeline):
    """Return the vote weight of each (video, tag) pair."""
    catalogue = pipeline.retagger.live_tagger.catalogue
    slots = catalogue.get_visible_slots()
    rows = catalogue.build_tag_matrix(slots).tocoo()
    entries = zip(slots[rows.row], rows.col, rows.data.tolist(), strict=True)
    return {(catalogue.ids[s], catalogue.vocabulary.names[tag]): w for s, tag, w in entries}


def get_trainable_videos(pipeline):
    catalogue = pipeline.retagger.live_tagger.catalogue
    return {catalogue.ids[slot] for slot in catalogue.sample_slots(10**6, trainable_only=True)}


def write_back_tags(videos, results, limit=None):
    return [
        v | {"tags": [*v["tags"], *get_added_tags(results[v["video"]])[:limit]]} for v in videos
    ]


def test_tags_added_after_suggestions_vote_like_initial_tags(videos, sample):
    rng = random.Random(1)
    pipeline, _ = build_pipeline(
        [v | {"tags": []} if rng.random() < 0.75 else v for v in videos], sample
    )
    pipeline.send_videos(*videos)
    pipeline.converge_and_get_results()
    expected = get_vote_weights(build_pipeline(videos, sample)[0])
    assert get_vote_weights(pipeline).keys() <= expected.keys()
    assert sum(get_vote_weights(pipeline).values()) > 0.97 * len(expected)


def test_temporarily_missing_tags_regain_their_votes(videos, sample):
    pipeline, _ = build_pipeline(videos, sample)
    before = get_vote_weights(pipeline)
    pipeline.send_videos(*(video | {"tags": []} for video in videos[::2]))
    assert any(map(get_added_tags, pipeline.converge_and_get_results().values()))
    pipeline.send_videos(*videos)
    pipeline.converge_and_get_results()
    assert get_vote_weights(pipeline) == before


@pytest.mark.parametrize("limit", [None, 3, 1])
def test_write_back_changes_no_vote_and_is_counted(videos, sample, limit):
    pipeline, results = build_pipeline(videos, sample)
    before, trainable, write_back_count = (
        get_vote_weights(pipeline),
        get_trainable_videos(pipeline),
        0,
    )
    for _ in range(3):
        write_back_count += sum(len(get_added_tags(result)[:limit]) for result in results.values())
        pipeline.send_videos(*(videos := write_back_tags(videos, results, limit)))
        results = pipeline.converge_and_get_results()
        assert (get_vote_weights(pipeline), get_trainable_videos(pipeline)) == (before, trainable)
        assert (pipeline.read_totals().echoes, pipeline.read_totals().possible_echoes) == (
            write_back_count,
            0,
        )
    assert write_back_count > 50


def test_replacing_earlier_written_back_tags_is_also_a_write_back(videos, sample):
    pipeline, results = build_pipeline(videos, sample)
    before = get_vote_weights(pipeline)
    for _ in range(4):
        pipeline.send_videos(*write_back_tags(videos, results, 2))
        results = pipeline.converge_and_get_results()
    assert get_vote_weights(pipeline) == before


@pytest.mark.parametrize("edit_ratio", [0.2, 1])
def test_editor_tags_mixed_with_written_back_tags_vote_and_only_they_train(
    videos, sample, edit_ratio
):
    pipeline, results = build_pipeline(videos, sample)
    before, trainable, rng = (
        get_vote_weights(pipeline),
        get_trainable_videos(pipeline),
        random.Random(2),
    )
    edited = {video["video"] for video in videos if rng.random() < edit_ratio}
    records = [
        v | {"tags": [*v["tags"], "editor tag"]} if v["video"] in edited else v for v in videos
    ]
    pipeline.send_videos(*write_back_tags(records, results, 3))
    pipeline.converge_and_get_results()
    new_votes = {
        pair: weight for pair, weight in get_vote_weights(pipeline).items() if pair not in before
    }
    assert {pair for pair in new_votes if pair[1] == "editor tag"} == {
        (v, "editor tag") for v in edited
    }
    suspected = {pair: weight for pair, weight in new_votes.items() if pair[1] != "editor tag"}
    assert pipeline.read_totals().possible_echoes == len(suspected) > 0
    assert not {video for video, _ in suspected} & get_trainable_videos(pipeline)
    assert trainable <= get_trainable_videos(pipeline)
    scores = {
        (v, t["tag"].lower()): t["score"]
        for v, tags in get_tags_by_video(results).items()
        for t in tags
    }
    assert suspected == pytest.approx({pair: scores[pair] for pair in suspected}, abs=0.01)


def test_status_counts_written_back_tags_and_outdated_records_on_real_servers(
    cluster, videos, sample_files
):
    cluster.start_process("run")
    cluster.run_command("send", *sample_files)
    results = cluster.converge_and_get_results()
    cluster.produce_rows("videos", write_back_tags(videos, results))
    cluster.produce_rows("videos", [videos[0] | {"updated": "2020-01-01"}])
    status = cluster.get_status("--settled")
    write_back_count = sum(len(get_added_tags(result)) for result in results.values())
    assert (status["echoes"], status["possible_echoes"], status["outdated"]) == (
        write_back_count,
        0,
        1,
    )
    assert write_back_count


def slugify(tag):
    return re.sub(r"\W+", "-", tag.lower().replace("'", ""))


CMS_FILTERS = {
    "slugs": lambda given, added, rng: list(map(slugify, given + added)),
    "slugs on some videos": lambda given, added, rng: (
        given + list(map(slugify if rng.random() < 0.125 else str.upper, added))
    ),
    "drops the top suggestion": lambda given, added, rng: given + added[1:],
    "slugs, reorders and drops": lambda given, added, rng: sorted(
        map(slugify, given + [tag for tag in added if rng.random() < 0.6])
    ),
}


@pytest.mark.parametrize("name", CMS_FILTERS)
def test_write_back_through_a_cms_adds_no_vote(videos, sample, name):
    pipeline, results = build_pipeline(videos, sample)
    vote_count, rng = len(get_vote_weights(pipeline)), random.Random(3)
    records = [
        v | {"tags": CMS_FILTERS[name](list(v["tags"]), get_added_tags(results[v["video"]]), rng)}
        for v in videos
    ]
    pipeline.send_videos(*records)
    pipeline.converge_and_get_results()
    added_count = sum(len(r["tags"]) - len(v["tags"]) for r, v in zip(records, videos, strict=True))
    totals = pipeline.read_totals()
    assert (totals.echoes, totals.possible_echoes) == (added_count, 0)
    assert len(get_vote_weights(pipeline)) == vote_count
    assert added_count > 50
