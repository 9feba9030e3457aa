"""The review routes: write access, suggestion leases, and saving verdicts."""

import json
import time

import pytest

from coclick.errors import CoclickError, UnavailableError
from coclick.events.records import Verdict, Video
from coclick_workers.config.settings import Settings
from coclick_workers.web import access
from coclick_workers.web.review.sink import VerdictSink
from tests.support.cli import wait_until
from tests.web import fixture_data
from tests.web.client import ApiClient, serve_pipeline

REJECTION = {"verdicts": [{"video": "bare", "tag": "clay", "verdict": "reject"}]}


def get_suggested_pairs(response):
    return {(item["video"], item["tag"]) for item in response["suggestions"]}


def get_verdicts(api, video):
    return {
        item["tag"]: item["verdict"] for item in api.get_json("review/video", id=video)["verdicts"]
    }


class OffsetClock:
    """A monotonic clock that a test can advance."""

    def __init__(self):
        self._offset = 0

    def __call__(self):
        return time.monotonic() + self._offset

    def advance(self, seconds):
        self._offset += seconds


@pytest.fixture
def clock():
    return OffsetClock()


@pytest.fixture
def saved_verdicts():
    return []


@pytest.fixture
def review_api(small_pipeline, saved_verdicts, clock):
    """Verdicts go to `saved_verdicts`, and reach the pipeline only if the test ingests them."""
    with serve_pipeline(
        small_pipeline, verdict_sink=VerdictSink("memory", saved_verdicts.extend), clock=clock
    ) as api:
        api.get_json("review/findings")
        yield api


def test_read_only_server_rejects_writes(api):
    assert api.get_json("status")["review"] is None
    for name in ("verdicts", "suggestions"):
        response = api.post(name, **REJECTION)
        assert (response.status, b"--review" in response.body) == (405, True)


@pytest.mark.parametrize(
    ("tokens", "expected_message"),
    [
        ({"token": "read"}, "set COCLICK_REVIEW_TOKEN"),
        ({"token": "same", "review_token": "same"}, "another secret"),
        ({"review_token": "two words"}, "without spaces"),
        ({"review_token": "write", "listen": "0.0.0.0:0"}, "set COCLICK_TOKEN"),
    ],
)
def test_review_requires_distinct_token(tokens, expected_message):
    with pytest.raises(CoclickError, match=expected_message):
        access.open_listener(Settings(**{"listen": "127.0.0.1:0"} | tokens), review=True)


def test_read_token_cannot_write_and_review_token_can_do_both(small_pipeline, saved_verdicts):
    with serve_pipeline(
        small_pipeline, "read", VerdictSink("memory", saved_verdicts.extend), "write"
    ) as reader:
        editor = ApiClient(reader.url, "write")
        assert reader.get_json("review/findings") == editor.get_json("review/findings")
        for client in (reader, ApiClient(reader.url)):
            assert client.post("verdicts", **REJECTION).status == 401
            assert client.post("suggestions", seat="a").status == 401
        assert saved_verdicts == []
        assert editor.post("verdicts", **REJECTION).status == 200
        assert saved_verdicts == [Verdict("bare", "clay", "reject")]


def test_cross_site_requests_are_rejected(review_api, saved_verdicts):
    own_origin = review_api.url.rstrip("/")
    rejected_requests = [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": own_origin, "Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Length": str(2**30)}, 413),
    ]
    for headers, status in rejected_requests:
        assert review_api.post("verdicts", headers, **REJECTION).status == status, headers
    assert saved_verdicts == []
    proxy_headers = {"Origin": "https://tags.example", "Sec-Fetch-Site": "same-origin"}
    for headers in ({"Origin": own_origin}, proxy_headers):
        assert review_api.post("verdicts", headers, **REJECTION).status == 200


def test_invalid_verdict_rejects_whole_request(review_api, small_pipeline, saved_verdicts):
    small_pipeline.deployment.control.append_rules([("tag", "banned")])
    valid_change = REJECTION["verdicts"][0]
    invalid_changes = [
        ({"video": "gone"}, 404),
        ({"tag": " "}, 422),
        ({"tag": "x" * 201}, 422),
        ({"verdict": "maybe"}, 422),
        ({"confidence": 7}, 422),
    ]
    for change, status in invalid_changes:
        assert (
            review_api.post("verdicts", verdicts=[valid_change, valid_change | change]).status
            == status
        ), change
    assert saved_verdicts == []
    blocked = valid_change | {"tag": "Banned", "verdict": "accept"}
    wait_until(lambda: b"is blocked" in review_api.post("verdicts", verdicts=[blocked]).body)


def test_verdict_is_not_shown_if_sink_fails(small_pipeline):
    def raise_unavailable(_):
        raise UnavailableError("cannot reach Kafka")

    with serve_pipeline(
        small_pipeline, verdict_sink=VerdictSink("kafka", raise_unavailable)
    ) as api:
        assert get_verdicts(api, "bare") == {}
        response = api.post("verdicts", **REJECTION)
        assert (response.status, json.loads(response.body)) == (
            503,
            {"detail": "cannot reach Kafka"},
        )
        assert get_verdicts(api, "bare") == {}


def test_suggestions_are_exclusive_until_lease_expires(review_api, clock):
    ann_pairs = get_suggested_pairs(review_api.request_suggestions("ann", limit=2))
    bob_pairs = get_suggested_pairs(review_api.request_suggestions("bob", limit=100))
    assert len(ann_pairs) == 2 and bob_pairs and not ann_pairs & bob_pairs
    assert fixture_data.find_leaked_secrets(ann_pairs | bob_pairs) == []
    # Ann's 90-second lease expires.
    clock.advance(91)
    assert (
        get_suggested_pairs(
            review_api.request_suggestions("bob", limit=100, holding=list(bob_pairs))
        )
        == ann_pairs
    )
    late_response = review_api.request_suggestions("ann", limit=0, holding=list(ann_pairs))
    assert set(map(tuple, late_response["gone"])) == ann_pairs


def test_pending_verdict_applies_until_superseded(
    review_api, small_pipeline, saved_verdicts, clock
):
    assert ("bare", "clay") in get_suggested_pairs(
        review_api.request_suggestions("ann", tag="CLAY")
    )
    review_api.submit_verdict("bare", "clay", "reject")
    assert ("bare", "clay") not in get_suggested_pairs(
        review_api.request_suggestions("ann", limit=100)
    )
    assert get_verdicts(review_api, "bare") == {"clay": "reject"}
    # Past the minimum time for which a saved verdict stays pending.
    clock.advance(6)
    small_pipeline.ingest_events(saved_verdicts, [Verdict("bare", "clay", "accept")])
    wait_until(lambda: get_verdicts(review_api, "bare") == {"clay": "accept"})


def test_conflicting_verdict_requires_replaces(review_api, small_pipeline, saved_verdicts):
    review_api.submit_verdict("bare", "clay", "accept", "Ann", confidence=0.7, sampled=True)
    for verdict in ("reject", "clear"):
        [conflict] = review_api.submit_verdict("bare", "Clay", verdict, "Bob")["conflicts"]
        assert (conflict["editor"], conflict["verdict"], len(saved_verdicts)) == (
            "Ann",
            "accept",
            1,
        )
    assert (
        review_api.submit_verdict("bare", "clay", "reject", "Bob", replaces="accept")["saved"] == 1
    )
    review_api.submit_verdict("bare", "Pottery", "accept", sampled=True)
    review_api.submit_verdict("alone", "kanji", "accept")
    small_pipeline.ingest_events(saved_verdicts)
    findings = wait_until(
        lambda: (current := review_api.get_json("review/findings"))["verdicts"] == 3 and current
    )
    assert (findings["judged"], findings["accepted"], findings["precision"]) == (2, 1, 0.5)
    assert findings["low"] < 0.1 and findings["high"] > 0.9


def test_video_url_comes_from_record_or_id(review_api, small_pipeline):
    small_pipeline.ingest_events(
        [Video("bare", url="https://videos.example/1"), Video("javascript:alert(1)")]
    )
    wait_until(lambda: review_api.search_video_ids("javascript:alert(1)"))
    expected_urls = {
        "bare": "https://videos.example/1",
        fixture_data.URL_ID: fixture_data.URL_ID,
        "javascript:alert(1)": "",
    }
    assert {
        video: review_api.get_json("review/video", id=video)["url"] for video in expected_urls
    } == expected_urls
