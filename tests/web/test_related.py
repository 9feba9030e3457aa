"""Related videos and queries, from the API and the command."""

import csv
import json

import msgspec
import pytest

from coclick.events.records import Click, Video
from coclick_workers.files.outputs.related import iter_all_query_pairs
from coclick_workers.runtime.state.live_tagger import LiveTagger
from tests.support.cli import run_coclick, wait_until
from tests.support.data import write_jsonl
from tests.web import fixture_data
from tests.web.client import build_converged_pipeline, serve_pipeline

WHEEL_RELATED_QUERIES = [
    ("centring clay", 1),
    ("leaked pottery", 0.7071),
    (fixture_data.MARKUP_QUERY, 0.5),
]


def get_related_queries(api, query, **parameters):
    return [
        (item["query"], item["score"])
        for item in api.get_json("related/queries", q=query, **parameters)
    ]


def test_related_queries_share_visible_videos(api):
    assert get_related_queries(api, " Pottery  WHEEL") == WHEEL_RELATED_QUERIES
    assert get_related_queries(api, "pottery wheel", limit=1) == WHEEL_RELATED_QUERIES[:1]


@pytest.mark.parametrize("query", [*fixture_data.PRIVATE_QUERIES, "nobody typed this", ""])
def test_private_query_is_indistinguishable_from_unknown(api, query):
    assert get_related_queries(api, query) == []


def test_blocked_queries_are_excluded(small_pipeline):
    with serve_pipeline(small_pipeline) as api:
        small_pipeline.deployment.control.append_rules([("term", "*leak*")])
        wait_until(
            lambda: (
                get_related_queries(api, "pottery wheel")
                == [WHEEL_RELATED_QUERIES[0], WHEEL_RELATED_QUERIES[2]]
            )
        )
        assert get_related_queries(api, "leaked pottery") == []


@pytest.mark.parametrize("videos", [[], [Video("v1")]])
def test_no_public_queries_gives_no_pairs(videos):
    pipeline = build_converged_pipeline(
        videos, [Click("v1", "rare", "u")][: len(videos)], method="coclick+wn"
    )
    live_tagger = LiveTagger(pipeline.settings, pipeline.store)
    live_tagger.catch_up()
    assert list(iter_all_query_pairs(live_tagger.inputs, 5)) == []


def test_related_videos_are_visible_and_sorted_by_score(api):
    related_videos = api.get_json("related/videos", id="bare", limit=5)
    assert related_videos[0] == {
        "video": "bowl",
        "title": "Throwing a bowl",
        "score": related_videos[0]["score"],
    }
    assert [item["score"] for item in related_videos] == sorted(
        (v["score"] for v in related_videos), reverse=True
    )
    assert fixture_data.find_leaked_secrets(related_videos) == []
    assert api.request("/api/related/videos", id="gone").status == 404


def test_unclicked_video_has_related_videos_and_popular_one_does_not_dominate(sample, tmp_path):
    unclicked_copy = msgspec.structs.replace(sample.videos[0], video="unclicked", tags=())
    popular_clicks = [msgspec.structs.replace(click, video="hit") for click in sample.clicks[::3]]
    videos = write_jsonl(
        tmp_path / "videos", [*sample.videos, unclicked_copy, Video("hit", "Trailer")]
    )
    clicks = write_jsonl(tmp_path / "clicks", [*sample.clicks, *popular_clicks])
    output = tmp_path / "related.csv"
    run_coclick(
        "related", "videos", "--videos", videos, "--clicks", clicks, "--most", 3, "--output", output
    )
    with output.open(encoding="utf-8-sig", newline="") as file:
        pairs = [(row["video"], row["related"]) for row in csv.DictReader(file)]
    assert ("unclicked", sample.videos[0].video) in pairs
    assert sum(related == "hit" for _, related in pairs) < len(sample.videos) / 5
    assert all(video != related for video, related in pairs)


def test_related_command_reads_deployment(cluster):
    cluster.start_process("run", "--method", "coclick+wn").wait_for_log("started")
    cluster.produce_rows("videos", fixture_data.VIDEOS)
    cluster.produce_rows("clicks", fixture_data.CLICKS)
    cluster.get_status("--wait")
    cluster.run_command("forget", "--query", "Leaked pottery")
    cluster.get_status("--wait")
    queries, videos = (
        list(map(json.loads, cluster.run_command("related", kind).stdout.splitlines()))
        for kind in ("queries", "videos")
    )
    assert {row["query"] for row in queries} == {
        "pottery wheel",
        WHEEL_RELATED_QUERIES[0][0],
        WHEEL_RELATED_QUERIES[2][0],
    }
    assert {"query": "pottery wheel", "related": "centring clay", "score": 1} in queries
    assert next(row["related"] for row in videos if row["video"] == "bare") == "bowl"
    assert fixture_data.find_leaked_secrets([queries, videos]) == []
    assert "leak" not in str(queries)
