"""Verdict precedence, and its effect on the results of the video and its neighbours."""

import pytest

from coclick.events import limits
from coclick.events.records import get_time_ms
from tests.support.data import get_added_tags
from tests.support.pipeline import InMemoryPipeline


def make_verdict(verdict, tag, video="b", **fields):
    return {"video": video, "tag": tag, "verdict": verdict, **fields}


def make_accepted_tag(tag, given=False):
    return {"tag": tag, "score": 1, "confidence": 1, "given": given, "accepted": True}


def build_pipeline(**settings):
    """Video a has tags, b is co-clicked with a, and c with b."""
    pipeline = InMemoryPipeline(**settings)
    pipeline.send_videos(
        {"video": "a", "tags": ["Sci-Fi", "space"]}, {"video": "b"}, {"video": "c"}
    )
    pipeline.send_session("s1", "a", "b")
    pipeline.send_session("s2", "b", "c")
    assert set(get_added_tags(pipeline.converge_and_get_results()["b"])) == {"Sci-Fi", "space"}
    return pipeline


@pytest.fixture
def pipeline():
    return build_pipeline()


def test_accepted_new_tag_is_published_and_votes_until_cleared(pipeline):
    pipeline.send_verdicts(make_verdict("accept", "Mars Rovers"))
    results = pipeline.drain_and_get_results()
    assert make_accepted_tag("Mars Rovers") in results["b"]["tags"]
    assert get_added_tags(results["c"]) == ["Mars Rovers"]
    assert "accepted" not in results["c"]["tags"][0]
    pipeline.send_verdicts(make_verdict("clear", "mars rover"))
    results = pipeline.drain_and_get_results()
    assert set(get_added_tags(results["b"])) == {"Sci-Fi", "space"}
    assert get_added_tags(results["c"]) == []


def test_latest_verdict_wins_across_spellings_and_catalogue_updates(pipeline):
    pipeline.send_verdicts(make_verdict("accept", "sci fi"), make_verdict("reject", "SCIFI"))
    pipeline.send_videos({"video": "b", "title": "exported again"})
    assert get_added_tags(pipeline.drain_and_get_results()["b"]) == ["space"]
    pipeline.send_verdicts(make_verdict("accept", "sci fi"))
    pipeline.send_videos({"video": "b", "rejected_tags": ["sci-fi", "space"]})
    assert pipeline.drain_and_get_results()["b"]["tags"] == [make_accepted_tag("Sci-Fi")]
    pipeline.send_verdicts(make_verdict("clear", "Sci-Fi"))
    assert pipeline.drain_and_get_results()["b"]["tags"] == []


def test_verdicts_are_ordered_by_time_and_future_times_are_clamped(pipeline):
    pipeline.send_verdicts(make_verdict("reject", "space"))
    pipeline.send_verdicts(make_verdict("accept", "space", time="2020-01-01"))
    assert get_added_tags(pipeline.drain_and_get_results()["b"]) == ["Sci-Fi"]
    pipeline.send_verdicts(make_verdict("accept", "space", time=get_time_ms() + 10**10))
    assert make_accepted_tag("space") in pipeline.drain_and_get_results()["b"]["tags"]
    pipeline.send_verdicts(make_verdict("reject", "space"))
    assert get_added_tags(pipeline.drain_and_get_results()["b"]) == ["Sci-Fi"]


def test_a_given_tag_that_is_rejected_stays_listed_but_stops_voting(pipeline):
    pipeline.send_verdicts(
        make_verdict("reject", "space", "a"), make_verdict("accept", "scifi", "a")
    )
    results = pipeline.drain_and_get_results()
    rejected = {"tag": "space", "score": 0, "confidence": 0, "given": True}
    assert results["a"]["tags"] == [make_accepted_tag("Sci-Fi", given=True), rejected]
    assert get_added_tags(results["b"]) == ["Sci-Fi"]


def test_verdict_is_retained_before_its_video_exists_and_after_deletion(pipeline):
    pipeline.send_verdicts(make_verdict("accept", "moon", "d"))
    assert "d" not in pipeline.converge_and_get_results()
    pipeline.send_videos({"video": "d"})
    assert pipeline.drain_and_get_results()["d"]["tags"] == [make_accepted_tag("moon")]
    pipeline.send_videos({"video": "d", "deleted": True})
    assert "d" not in pipeline.converge_and_get_results()
    pipeline.send_videos({"video": "d"})
    assert pipeline.drain_and_get_results()["d"]["tags"] == [make_accepted_tag("moon")]


def test_accepted_tags_bypass_top_but_not_the_blocklist():
    pipeline = build_pipeline(top=2)
    pipeline.send_verdicts(*(make_verdict("accept", tag) for tag in "xyz"))
    assert set(get_added_tags(pipeline.drain_and_get_results()["b"])) == {*"xyz", "Sci-Fi", "space"}
    pipeline.deployment.control.append_rules([("tag", "x")])
    assert set(get_added_tags(pipeline.drain_and_get_results()["b"])) == {*"yz", "Sci-Fi", "space"}
    pipeline.deployment.control.append_rules([("tag", "x")], active=False)
    assert make_accepted_tag("x") in pipeline.drain_and_get_results()["b"]["tags"]


def test_an_accepted_concept_implies_its_parent_unless_that_is_rejected(tmp_path):
    (concepts := tmp_path / "concepts.csv").write_text("tag,parent\nmars,planet\n")
    pipeline = build_pipeline(concepts=concepts)
    pipeline.send_verdicts(make_verdict("accept", "mars"))
    assert get_added_tags(pipeline.drain_and_get_results()["b"])[:2] == ["mars", "planet"]
    pipeline.send_verdicts(make_verdict("reject", "planet"))
    assert "planet" not in get_added_tags(pipeline.drain_and_get_results()["b"])


def test_oldest_verdicts_are_evicted_at_the_tag_size_limit(pipeline):
    pipeline.send_verdicts([make_verdict("accept", f"{n:0200}") for n in range(300)])
    retained = [
        int(tag["tag"])
        for tag in pipeline.drain_and_get_results()["b"]["tags"]
        if tag.get("accepted")
    ]
    assert retained == list(range(300 - limits.MAX_TOTAL_TAG_CHARS // 200, 300))


def test_invalid_verdict_is_rejected_and_the_rest_of_its_array_is_applied(pipeline):
    pipeline.send_verdicts(
        [
            make_verdict("maybe", "space"),
            make_verdict("accept", " "),
            make_verdict("reject", "space"),
        ]
    )
    assert pipeline.read_totals().rejected == 2
    assert get_added_tags(pipeline.drain_and_get_results()["b"]) == ["Sci-Fi"]
