"""Blocks, rejected tags, aliases and hidden videos."""

import pytest

from coclick.events.records import Click
from coclick.tagging.methods import METHODS
from coclick_workers.runtime import metrics
from tests.support.cli import run_expecting_error, wait_until
from tests.support.data import get_added_tags
from tests.support.pipeline import InMemoryPipeline


def tag_video_pair(pipeline, source, target=None):
    """Tag two co-clicked videos with the extra fields `source` and `target`. Return the results."""
    pipeline.send_videos(
        {"video": "source", "title": "one title", **source},
        {"video": "target", "title": "one title", **(target or {})},
    )
    pipeline.send_session("s", "source", "target")
    return pipeline.converge_and_get_results()


@pytest.mark.parametrize("method", METHODS)
def test_rejected_tag_is_never_suggested(method):
    results = tag_video_pair(
        InMemoryPipeline(method=method), {"tags": ["News", "halo"]}, {"rejected_tags": ["NEWS"]}
    )
    assert get_added_tags(results["target"]) == ["halo"]


@pytest.mark.parametrize("method", METHODS)
def test_hidden_video_is_tagged_but_casts_no_votes(method):
    hidden = {"tags": ["secret"], "visible": False}
    results = tag_video_pair(InMemoryPipeline(method=method), hidden, {"tags": ["public"]})
    assert [get_added_tags(results[video]) for video in ("source", "target")] == [["public"], []]


def test_aliases_merge_variants_into_one_tag():
    pipeline = InMemoryPipeline(alias=("Networks=network",))
    pipeline.send_videos({"video": "a", "tags": ["networks"]}, {"video": "b", "tags": ["network"]})
    pipeline.send_session("s", "a", "b", "target")
    results = pipeline.converge_and_get_results()
    assert [(tag["tag"], tag["score"]) for tag in results["target"]["tags"]] == [("network", 1.0)]
    assert get_added_tags(results["a"]) == []


def test_rapid_tag_growth_is_reported_in_the_metric():
    def measure_growth():
        pipeline.drain_and_get_results()
        pipeline.retagger.published.growth_monitor.report_growth()
        return metrics.TAG_SPREAD.labels("retag")._value.get()

    pipeline = InMemoryPipeline()
    pipeline.send_session("s", *(f"v{number}" for number in range(100)))
    assert measure_growth() == 0
    pipeline.send_videos(*({"video": f"v{number}", "tags": ["spam"]} for number in range(10)))
    pipeline.train_and_retag()
    assert measure_growth() > 1


def test_block_survives_a_rewind():
    pipeline = InMemoryPipeline()
    tag_video_pair(pipeline, {"tags": ["leak"]})
    pipeline.deployment.control.append_rules([("tag", "leak")])
    pipeline.retagger.step(0)
    pipeline.retagger.consumer.rewind()
    assert get_added_tags(pipeline.drain_and_get_results()["target"]) == []


@pytest.mark.parametrize("record", [{"rejected_tags": ["SHOWN"]}, {"auto_tags": ["shown"]}])
def test_click_tags_do_not_override_the_catalogue(record):
    pipeline = InMemoryPipeline()
    pipeline.ingest_events([Click("source", session="s", tags=("shown",))])
    assert [result["tags"] for result in tag_video_pair(pipeline, record).values()] == [[], []]


def test_blocks_apply_to_running_workers_and_survive_redis_loss(cluster):
    def read_tags_and_terms():
        result = cluster.read_results()["target"]
        return sorted(get_added_tags(result)), result["search_terms"]

    cluster.start_process("run", "--method", "coclick+wn", "--model-interval", 3600).wait_for_log(
        "started"
    )
    cluster.produce_rows("videos", [{"video": "source", "tags": ["Halo", "Leak"]}])
    clicks = [{"video": video, "query": "halo 5 leaked"} for video in ("source", "target")]
    cluster.produce_rows("clicks", clicks * 100)
    cluster.get_status("--wait")
    assert read_tags_and_terms() == (["Halo", "Leak"], ["halo 5 leaked"])

    output = cluster.run_command("block", "LEAK", "--term", "*leak*").stdout
    assert output.splitlines() == ["tag\tleak", "term\t*leak*"]
    wait_until(lambda: read_tags_and_terms() == (["Halo"], []))
    cluster.clear_store()
    cluster.get_status("--settled")
    assert read_tags_and_terms() == (["Halo"], [])
    assert get_added_tags(cluster.read_results()["source"]) == []

    assert "cannot be unblocked" in run_expecting_error("unblock", "halo", env=cluster.env)
    cluster.run_command("unblock", "leak", "--term", "*leak*")
    wait_until(lambda: read_tags_and_terms() == (["Halo", "Leak"], ["halo 5 leaked"]))
