"""A deployment reports input problems that prevent learning."""

from coclick.events.records import DAY_MS, get_time_ms
from coclick_workers.learn import input_monitor
from coclick_workers.learn.input_monitor import find_input_problems
from tests.support.pipeline import InMemoryPipeline


def test_each_problem_is_reported_until_it_is_fixed():
    pipeline = InMemoryPipeline()

    def find_problem_names(has_concepts=False):
        return set(find_input_problems(pipeline.store, has_concepts))

    assert find_problem_names() == set()
    pipeline.send_videos({"video": "1"})
    pipeline.send_clicks({"video": "/watch/1", "user": "u", "query_id": "q"})
    assert find_problem_names() == {"unmet_clicks", "no_tags", "unjoined_queries"}
    assert find_problem_names(has_concepts=True) == {"unmet_clicks", "unjoined_queries"}
    pipeline.send_videos({"video": "/watch/1", "tags": ["rye"]})
    assert find_problem_names() == {"unjoined_queries"}
    pipeline.send_clicks({"query_id": "q", "user_query": "bread"})
    assert find_problem_names() == set()


def test_removal_of_most_tags_is_reported_for_a_week_or_until_they_return(monkeypatch):
    pipeline = InMemoryPipeline()
    tagged = [{"video": f"v{number}", "tags": ["halo"]} for number in range(10)]
    pipeline.send_videos(*tagged, *({"video": f"untagged {number}"} for number in range(30)))
    pipeline.send_videos(*({"video": row["video"]} for row in tagged[:5]))
    assert not find_input_problems(pipeline.store, False)
    pipeline.send_videos({"video": "v5"})
    assert set(find_input_problems(pipeline.store, False)) == {"lost_tags"}
    with monkeypatch.context() as patch:
        patch.setattr(input_monitor, "get_time_ms", lambda: get_time_ms() + 8 * DAY_MS)
        assert not find_input_problems(pipeline.store, False)
    pipeline.send_videos(*tagged)
    assert not find_input_problems(pipeline.store, False)


def test_monitor_adds_a_problem_to_status_until_it_is_fixed(monkeypatch):
    monkeypatch.setattr(input_monitor, "_CHECK_INTERVAL_SECONDS", 0)
    pipeline = InMemoryPipeline()
    monitor = input_monitor.InputMonitor(pipeline.deployment, "learn")
    pipeline.send_videos({"video": "a"})
    monitor.step()
    assert "no video of the catalogue has tags" in pipeline.deployment.problems["no_tags"]
    pipeline.send_videos({"video": "a", "tags": ["halo"]})
    monitor.step()
    assert pipeline.deployment.problems == {}
