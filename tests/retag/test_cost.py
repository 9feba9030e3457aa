"""The number of retags depends on the amount of change, not on the number of clicks."""

import pytest
from prometheus_client import REGISTRY

from coclick.messaging.messages import FlushRequest, encode_message
from coclick.messaging.protocol import Message
from tests.support.data import get_added_tags, get_tags_by_video, read_real_dataset
from tests.support.pipeline import InMemoryPipeline


def drain_and_count_retags(pipeline):
    """Process all invalidations. Return the number of videos retagged."""

    def get_retag_total():
        return sum(
            REGISTRY.get_sample_value("coclick_results_total", {"outcome": outcome})
            for outcome in ("published", "unchanged")
        )

    before = get_retag_total()
    pipeline.drain_worker(pipeline.retagger)
    return get_retag_total() - before


def build_pipeline():
    pipeline = InMemoryPipeline()
    pipeline.send_videos({"video": "a", "tags": ["halo"]}, {"video": "c", "tags": ["chess"]})
    pipeline.send_clicks(
        *({"session": f"s{n}", "video": video} for n in range(50) for video in "ab")
    )
    pipeline.converge_and_get_results()
    return pipeline


def test_repeated_clicks_cause_no_retag():
    pipeline = build_pipeline()
    for number in range(20):
        pipeline.send_session(f"s{number}", "a", "b")
        assert drain_and_count_retags(pipeline) == 0


def test_flush_publishes_a_deferred_small_change():
    pipeline = build_pipeline()
    pipeline.send_clicks(
        *({"video": "b", "query": "master chief", "user": f"u{n}"} for n in range(3))
    )
    assert pipeline.drain_and_get_results()["b"]["search_terms"] == []
    pipeline.log.send([Message(pipeline.topics.touched, encode_message(FlushRequest()))])
    assert pipeline.drain_and_get_results()["b"]["search_terms"] == ["master chief"]


def test_unclicked_video_is_retagged_when_its_neighbours_change():
    pipeline = build_pipeline()
    pipeline.send_clicks(*({"session": f"s{n}", "video": "c"} for n in range(50)))
    assert sorted(get_added_tags(pipeline.drain_and_get_results()["b"])) == ["chess", "halo"]


def test_click_with_tags_causes_a_retag():
    pipeline = InMemoryPipeline(trust_click_text=True)
    pipeline.send_clicks(
        *({"session": f"s{n}", "video": video} for n in range(50) for video in "ab")
    )
    pipeline.converge_and_get_results()
    pipeline.send_clicks({"session": "s1", "video": "a", "tags": ["halo"]})
    incremental = get_tags_by_video(pipeline.drain_and_get_results())
    assert incremental == get_tags_by_video(pipeline.converge_and_get_results())
    assert get_added_tags(pipeline.drain_and_get_results()["b"]) == ["halo"]


@pytest.mark.slow
def test_four_clicks_on_games_cause_at_most_one_retag():
    videos, clicks = read_real_dataset("games")
    clicks.sort(key=lambda click: click["time"])
    pipeline, half, total = InMemoryPipeline(), len(clicks) // 2, 0
    pipeline.send_videos(*videos)
    pipeline.send_clicks(*clicks[:half])
    pipeline.converge_and_get_results()
    for start in range(half, len(clicks), 20):
        pipeline.send_clicks(*clicks[start : start + 20])
        total += drain_and_count_retags(pipeline)
    print(f"{total / (len(clicks) - half):.3f} retags a click")  # for docs/performance.md
    assert 0 < total <= (len(clicks) - half) / 4
