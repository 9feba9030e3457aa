"""Title and tag search, result order and pagination."""

from datetime import UTC, datetime
from itertools import count, product
from string import ascii_lowercase

import pytest

from coclick.events.records import Result, Tag, Video, get_time_ms
from coclick.formats.writers.results import encode_result
from coclick.messaging.protocol import Message
from coclick_workers.config.settings import Settings
from coclick_workers.embedded import EmbeddedPipeline
from tests.support.cli import wait_until
from tests.web.client import build_converged_pipeline, serve_pipeline

QUERIES_BY_NAME = {
    "Cristiano Ronaldo": ["cristiano r", "r cristiano"],
    "São Paulo": ["sao p", "SÃO PAULO"],
    "Rasmus Højlund": ["hojlund", "højl", "rasmus hoj"],
    "Ocean’s Eleven": ["oceans", "ocean's el", "ocean", "oceans eleven"],
    "Łódź, Æbeltoft, Diyarbakır": ["lodz", "aebeltoft", "diyarbakir"],
    "Spider-Man": ["spiderman", "spider man", "spider-m"],
    "Αθήνα": ["αθηνα"],
}
SEARCH_CASES = [(query, name) for name, queries in QUERIES_BY_NAME.items() for query in queries]


@pytest.fixture(scope="module")
def search_api():
    """Each name is a title and a tag, among hundreds of titles with the same prefixes."""
    distractors = [Video(f"c{a}{b}", f"{a}aa{b}") for a, b in product("rp", range(200))]
    distractors += [Video(f"d{a}", f"ronald{a}x") for a in ascii_lowercase]
    titled = [Video(f"titled {n}", name) for n, name in enumerate(QUERIES_BY_NAME)]
    tagged = [Video(f"tagged {n}", tags=(name,)) for n, name in enumerate(QUERIES_BY_NAME)]
    with serve_pipeline(
        build_converged_pipeline(distractors + titled + tagged, method="coclick+wn")
    ) as api:
        yield api


@pytest.mark.parametrize(("query", "name"), SEARCH_CASES)
def test_title_search_ignores_accents_and_punctuation(search_api, query, name):
    assert search_api.get_json("search", q=query)[0]["title"] == name


@pytest.mark.parametrize(
    ("query", "name"), [case for case in SEARCH_CASES if case[0] != "r cristiano"]
)
def test_tag_search_ignores_accents_and_punctuation(search_api, query, name):
    assert [tag["tag"] for tag in search_api.get_json("tags", q=query)["tags"]] == [name]


def test_tag_lookup_ignores_accents(search_api):
    assert search_api.get_json("tag", name="sao paulo")["tag"] == "São Paulo"
    assert search_api.search_video_ids("rasmus hojlund") == ["titled 2", "tagged 2"]
    assert search_api.get_json("tags", q="?!")["tags"] == []


def test_prefix_search_is_complete_and_ranks_whole_words_first():
    videos = [Video("whole", "part of a longer title")]
    videos += [Video(f"v{n}", f"part{n}") for n in range(2500)]
    with serve_pipeline(build_converged_pipeline(videos, method="coclick+wn")) as api:
        assert api.search_video_ids("part2499") == ["v2499"]
        matches = api.get_json("search", q="part", limit=100)
        assert (len(matches), matches[0]["video"]) == (100, "whole")


def build_unpublished_pipeline(ids):
    """Return a pipeline with these videos and an empty tags topic of two partitions."""
    pipeline = EmbeddedPipeline(Settings(method="coclick+wn"))
    pipeline.ingest_events([Video(item) for item in ids])
    topics, tags = pipeline.log._topics, pipeline.topics.tags
    topics[tags] = topics[tags]._replace(partition_count=2)
    return pipeline


def make_result_message(pipeline, video, partition=0):
    result = Result(video, [Tag("news", 0.5, None, False)], [], "m", datetime.now(UTC))
    value = encode_result(result, pipeline.settings.result_format)
    return Message(pipeline.topics.tags, value, video.encode(), partition)


def test_recent_results_are_ordered_across_partitions_after_restart(monkeypatch):
    pipeline = build_unpublished_pipeline("abcd")
    # Each send gets a later timestamp.
    monkeypatch.setattr("coclick.messaging.memory.get_time_ms", count(get_time_ms() + 1).__next__)
    for video, partition in zip("abcda", [0, 1, 0, 1, 0], strict=True):
        pipeline.log.send([make_result_message(pipeline, video, partition)])
    with serve_pipeline(pipeline) as api:
        assert api.search_video_ids("") == list("adcb")


def test_recent_results_skip_hidden_and_deleted_videos():
    ids = [f"v{n}" for n in range(601)]
    pipeline = build_unpublished_pipeline(ids)
    pipeline.log.send([make_result_message(pipeline, video) for video in ids])
    with serve_pipeline(pipeline) as api:
        assert api.search_video_ids("")[0] == "v600"
        pipeline.ingest_events([Video(video, visible=False) for video in ids[1:301]])
        pipeline.log.send(
            [make_result_message(pipeline, video)._replace(value=None) for video in ids[301:]]
        )
        wait_until(lambda: api.search_video_ids("") == ["v0"])


def test_pagination_reaches_end_of_long_list():
    ids = [f"v{n}" for n in range(10_200)]
    pipeline = build_unpublished_pipeline(ids)
    pipeline.log.send([make_result_message(pipeline, video) for video in ids])
    with serve_pipeline(pipeline) as api:
        pages = [
            api.get_json("tag", name="news", limit=100, offset=n) for n in range(0, 10_300, 100)
        ]
    assert sorted(video["video"] for page in pages for video in page["videos"]) == sorted(ids)
