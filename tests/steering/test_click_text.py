"""Titles and tags in click rows, under the default method."""

import msgspec
import pytest

from coclick.events.records import Click
from coclick.messaging.protocol import Message
from coclick_workers.admin.retention.erasure import erase_personal_data
from tests.support.pipeline import InMemoryPipeline

FORGED_CLICK = {"video": "v12", "user": "x", "title": "halo glitch", "tags": ["spam"]}
METARANK_ITEM = {"event": "item", "id": "e", "item": "v12", "timestamp": "2026-01-01T10:00:00Z"}
METARANK_ITEM["fields"] = [{"name": "tags", "value": ["spam"]}]


def converge_and_get_tags(pipeline):
    return {
        video: [tag["tag"] for tag in result["tags"]]
        for video, result in pipeline.converge_and_get_results().items()
    }


@pytest.fixture
def pipeline(request):
    pipeline = InMemoryPipeline(method="blend", **getattr(request, "param", {}))
    pipeline.send_videos({"video": "v12", "title": "halo glitch", "updated": "2025-01-01"})
    return pipeline


def test_live_click_adds_no_tag_to_a_known_or_unknown_video(pipeline):
    pipeline.send_clicks(FORGED_CLICK, FORGED_CLICK | {"video": "invented"})
    assert converge_and_get_tags(pipeline) == {"invented": [], "v12": []}


def test_forged_backfill_header_does_not_make_click_text_trusted(pipeline):
    header = [("coclick-backfill", b"any text that HTTP allows")]
    pipeline.log.send(
        [Message(pipeline.topics.clicks[0], msgspec.json.encode(FORGED_CLICK), headers=header)]
    )
    pipeline.drain_worker(pipeline.ingest)
    assert (converge_and_get_tags(pipeline), pipeline.read_totals().clicks) == ({"v12": []}, 1)


def test_metarank_item_among_live_clicks_is_accepted_only_without_a_catalogue(pipeline):
    no_catalogue = InMemoryPipeline(method="blend")
    pipeline.send_clicks(METARANK_ITEM)
    no_catalogue.send_clicks(METARANK_ITEM)
    assert (converge_and_get_tags(pipeline), pipeline.read_totals().rejected) == ({"v12": []}, 1)
    assert converge_and_get_tags(no_catalogue) == {"v12": ["spam"]}


@pytest.mark.parametrize("pipeline", [{"trust_click_text": True}], indirect=True)
@pytest.mark.parametrize("source", ["file", "topic"])
@pytest.mark.parametrize("remedy", ["forget", "empty list", "own tags"])
def test_trusted_text_fills_missing_fields_until_overridden_or_erased(pipeline, source, remedy):
    if source == "file":
        pipeline.ingest_events([Click("v12", user="x", tags=("spam",))])
    else:
        pipeline.send_clicks(FORGED_CLICK)
    assert converge_and_get_tags(pipeline) == {"v12": ["spam"]}
    if remedy == "forget":
        erase_personal_data(pipeline.deployment, ["x"], [], [])
        pipeline.send_clicks(FORGED_CLICK)
        assert "spam" not in repr(pipeline.store.shards)
    else:
        pipeline.send_videos({"video": "v12", "tags": ["own"] * (remedy == "own tags")})
    assert converge_and_get_tags(pipeline) == {"v12": ["own"] * (remedy == "own tags")}


@pytest.mark.parametrize("order", [1, -1])
def test_text_survives_until_all_of_its_source_clicks_are_erased(pipeline, order):
    pipeline.ingest_events([Click("v12", query, tags=("halo",)) for query in ("one", "two")])
    first, second = ["one", "two"][::order]
    erase_personal_data(pipeline.deployment, [], [], [first])
    assert converge_and_get_tags(pipeline) == {"v12": ["halo"]}
    erase_personal_data(pipeline.deployment, [], [], [second])
    assert converge_and_get_tags(pipeline) == {"v12": []}
