"""The API over HTTP, on the embedded pipeline."""

import json

import jsonschema
import msgspec
import pytest

from coclick.events.records import Video
from coclick_workers.config.settings import Settings
from coclick_workers.embedded import EmbeddedPipeline
from tests.support.cli import wait_until
from tests.support.data import get_added_tags
from tests.web import fixture_data
from tests.web.client import serve_pipeline

GET_REQUESTS = {
    "video": {"id": "bare"},
    "similar": {"id": "bare"},
    "related/videos": {"id": "bare"},
    "related/queries": {"q": "pottery wheel"},
    "search": {"q": "pottery"},
    "tag": {"name": "pottery", "given": True},
    "tags": {"limit": 100},
    "status": {},
    "review/findings": {},
    "review/video": {"id": "bare"},
    "review/evidence": {"id": "bare", "tag": "pottery"},
}


def test_video_tags_match_published_results(api, blend_pipeline):
    for result in list(blend_pipeline.export_results())[::25]:
        video = api.get_json("video", id=result.video)
        returned_tags = [
            {field: tag[field] for field in tag if field in ["tag", "score", "confidence", "given"]}
            for tag in video["tags"]
        ]
        # BLAS rounds one video and a batch differently, which can show in the fourth decimal.
        published = msgspec.to_builtins(result.tags)
        assert returned_tags == [pytest.approx(tag, abs=1.5e-4) for tag in published]
        assert video["search_terms"] == result.search_terms


def test_tag_evidence_has_words_queries_and_neighbours(api):
    [pottery] = [tag for tag in api.get_json("video", id="bare")["tags"] if tag["tag"] == "Pottery"]
    assert not pottery["given"]
    assert pottery["words"] == ["pottery"]
    assert set(pottery["queries"]) == {"pottery wheel", "leaked pottery"}
    assert pottery["neighbours"] == ["bowl", fixture_data.URL_ID]
    assert [v["video"] for v in pottery["voters"] if v["signal"] == "clicks"] == [
        "bowl",
        fixture_data.URL_ID,
    ]


def test_similar_videos_follow_equation_1(api):
    assert (
        fixture_data.summarize_neighbours(api.get_json("similar", id="bare"))
        == fixture_data.EXPECTED_NEIGHBOURS
    )
    assert (
        fixture_data.summarize_neighbours(api.get_json("similar", id="bare", limit=1))
        == fixture_data.EXPECTED_NEIGHBOURS[:1]
    )
    assert api.get_json("similar", id="alone") == []


@pytest.mark.parametrize("name", GET_REQUESTS)
def test_responses_omit_private_queries_and_hidden_videos(api, name):
    assert fixture_data.find_leaked_secrets(api.get_json(name, **GET_REQUESTS[name])) == []


def test_hidden_video_is_found_only_by_id(api):
    assert (
        api.search_video_ids("embargoed")
        == api.search_video_ids("embargo")
        == api.search_video_ids("zelma")
        == []
    )
    assert api.search_video_ids("draft") == ["draft"]
    assert api.get_json("video", id="draft")["visible"] is False


@pytest.mark.parametrize(
    ("query", "video"),
    [
        (fixture_data.URL_ID, fixture_data.URL_ID),
        (" bowl ", "bowl"),
        ("THROW bow", "bowl"),
        ("unicode", "alone"),
        ("東京", "alone"),
        ("c++", "alone"),
        (fixture_data.MARKUP_TITLE, fixture_data.URL_ID),
        ('"throwing* (bowl\0', "bowl"),
    ],
)
def test_search_matches_ids_and_word_prefixes(api, query, video):
    assert api.search_video_ids(query) == [video]


@pytest.mark.parametrize("query", ['"', "*", "bowl OR wheel", "words:bowl", "' OR 1=1 --"])
def test_search_has_no_operators(api, query):
    assert api.search_video_ids(query) == []


def test_search_matches_tag_missing_from_title(api, sample):
    ramen = {video for video, tags in sample.truth.items() if "ramen" in tags}
    assert any("ramen" not in v.title.lower() for v in sample.videos if v.video in ramen)
    assert ramen <= set(api.search_video_ids("Ramen"))


@pytest.mark.parametrize("given", [False, True])
def test_tag_videos_are_paginated_by_descending_score(api, blend_pipeline, given):
    published = {
        result.video: tag.score
        for result in blend_pipeline.export_results()
        for tag in result.tags
        if (tag.tag, tag.given) == ("cooking", given)
    }
    pages = [
        api.get_json("tag", name="Cooking", given=given, limit=7, offset=n) for n in range(0, 56, 7)
    ]
    listed = [(video["video"], video["score"]) for page in pages for video in page["videos"]]
    assert len(listed) == len(published) == pages[0]["given" if given else "added"] > 7
    assert dict(listed) == published
    assert [score for _, score in listed] == sorted(published.values(), reverse=True)


def test_ids_and_tags_may_contain_special_characters(api):
    assert api.get_json("video", id=fixture_data.URL_ID)["title"] == fixture_data.MARKUP_TITLE
    tag = api.get_json("tag", name=fixture_data.MARKUP_TAG, given=True)
    assert tag["tag"] == fixture_data.MARKUP_TAG
    assert [item["video"] for item in tag["videos"]] == [fixture_data.URL_ID]


def test_tags_are_sorted_by_confidence_bound(api, sample):
    best, worst = (api.get_json("tags", order=order, limit=100) for order in ("best", "worst"))
    assert best["sampled"] == sum(bool(video.tags) for video in sample.videos) + 2
    lows = [tag["reliability"]["low"] for tag in best["tags"]]
    highs = [tag["reliability"]["high"] for tag in worst["tags"]]
    assert lows == sorted(lows, reverse=True) and lows[0] > lows[-1]
    assert highs == sorted(highs) and highs[0] < highs[-1]
    assert api.get_json("tags", offset=3, limit=2)["tags"] == best["tags"][3:5]
    assert {tag["tag"] for tag in api.get_json("tags", q="GUITAR")["tags"]} == {
        "guitar",
        "blues guitar",
    }


@pytest.mark.parametrize(
    ("path", "parameters", "status"),
    [
        ("/api/video", {"id": "nothing"}, 404),
        ("/api/video", {"id": "gone"}, 404),
        ("/api/similar", {"id": ""}, 404),
        ("/api/tag", {"name": "nothing"}, 404),
        ("/api/video", {}, 422),
        ("/api/search", {"q": "x" * 3000}, 422),
        ("/api/search", {"limit": 101}, 422),
        ("/api/tag", {"name": "clay", "offset": 10**20}, 422),
        ("/docs", {}, 404),
        ("/../api.py", {}, 404),
    ],
)
def test_bad_request_returns_json_error(api, path, parameters, status):
    api.get_json("search")
    response = api.request(path, **parameters)
    assert response.status == status
    assert json.loads(response.body)["detail"]


def test_responses_match_openapi_schema(api):
    openapi = json.loads(api.request("/openapi.json").body)
    assert {path: list(methods) for path, methods in openapi["paths"].items()} == {
        f"/api/{name}": ["get"] for name in GET_REQUESTS
    }
    for name, parameters in GET_REQUESTS.items():
        content = openapi["paths"][f"/api/{name}"]["get"]["responses"]["200"]["content"]
        schema = content["application/json"]["schema"] | {"components": openapi["components"]}
        jsonschema.validate(api.get_json(name, **parameters), schema)
    assert api.request("/api/video", method="DELETE", id="bare").status == 405


def test_blocks_apply_before_retag_runs(small_pipeline):
    with serve_pipeline(small_pipeline) as api:
        assert "Pottery" in get_added_tags(api.get_json("video", id="bare"))
        assert "bare" in api.search_video_ids("clay")
        blocks = [("tag", "pottery"), ("tag", "clay"), ("term", "*leak*")]
        small_pipeline.deployment.control.append_rules(blocks)
        tag = wait_until(
            lambda: (current := api.get_json("tag", name="pottery"))["blocked"] and current
        )
        assert (tag["added"], tag["videos"], tag["given"]) == (0, [], 2)
        assert not {"Pottery", "clay"} & {
            *get_added_tags(api.get_json("video", id="bare")),
            *get_added_tags(api.get_json("search", q="bare")[0]),
        }
        assert "leak" not in str(api.get_json("video", id="bare"))
        assert api.search_video_ids("clay") == ["bowl"]
        assert [tag["tag"] for tag in api.get_json("tags")["tags"]] == [fixture_data.MARKUP_TAG]


def test_video_edits_are_reflected(small_pipeline):
    with serve_pipeline(small_pipeline) as api:
        assert api.search_video_ids("throwing") == ["bowl"]
        hidden, unhidden = Video("bowl", "Throwing", visible=False), Video("draft", "Glazing")
        small_pipeline.ingest_events([hidden, unhidden, Video(fixture_data.URL_ID, deleted=True)])
        wait_until(
            lambda: (
                api.search_video_ids("glazing") == ["draft"]
                and not api.search_video_ids(fixture_data.URL_ID)
            )
        )
        wait_until(lambda: not api.search_video_ids("throwing"))
        # Retag has not run, so the stored rows and the results still include both videos.
        responses = [
            api.get_json("video", id="bare"),
            api.get_json("search"),
            api.get_json("tag", name="clay", given=True),
        ]
        assert "bowl" not in str(responses)
        assert [v["video"] for v in api.get_json("tag", name="pottery", given=True)["videos"]] == [
            "draft"
        ]
        small_pipeline.train_and_retag()
        wait_until(lambda: api.get_json("tag", name="pottery")["given"] == 0)
        wait_until(lambda: api.get_json("tags")["sampled"] == 0)


def test_missing_model_returns_503():
    pipeline = EmbeddedPipeline(Settings(dimensions=16))
    pipeline.ingest_events(fixture_data.VIDEOS, fixture_data.CLICKS)
    with serve_pipeline(pipeline) as api:
        assert (
            fixture_data.summarize_neighbours(api.get_json("similar", id="bare"))
            == fixture_data.EXPECTED_NEIGHBOURS
        )
        for response in (api.request("/api/video", id="bare"), api.request("/api/tags")):
            assert (response.status, b"no model yet" in response.body) == (503, True)
        pipeline.train_and_retag()
        assert "Pottery" in get_added_tags(api.get_json("video", id="bare"))
