"""Real data through `send`, three worker processes on Kafka and Redis, `status` and `export`."""

import pytest

from tests.support.cli import run_tag, wait_until
from tests.support.data import Holdout, get_added_tags, get_tags_by_video


@pytest.fixture
def movies(tmp_path):
    return Holdout("movies", tmp_path / "movies")


def test_coclick_tags_equal_those_of_the_embedded_pipeline(cluster, movies):
    settings = {
        "COCLICK_METHOD": "coclick+wn",
        "COCLICK_MIN_SCORE": 0,
        "COCLICK_HASH_KEY": "shared",
    }
    cluster.env |= settings
    cluster.run_command("send", *movies.file_arguments)
    workers = cluster.start_workers()
    streamed = get_tags_by_video(cluster.converge_and_get_results())
    assert streamed == get_tags_by_video(run_tag(*movies.file_arguments, env=settings))
    status = cluster.get_status()
    assert (status["clicks"], status["videos"], status["rejected"]) == (65_724, 2512, 0)
    assert status["lag"] == {"ingest": 0, "learn": 0, "retag": 0}
    assert [worker.stop() for worker in workers] == [0, 0, 0]


def test_default_method_has_the_same_quality_streamed_and_on_files(cluster, tmp_path):
    talks = Holdout("talks", tmp_path / "talks")
    cluster.env |= {"COCLICK_MIN_SCORE": 0}
    cluster.start_workers()
    cluster.run_command("send", *talks.file_arguments)
    streamed = cluster.converge_and_get_results()
    on_files = run_tag(*talks.file_arguments, "--min-score", 0)
    assert talks.score_results(streamed) == pytest.approx(talks.score_results(on_files), abs=0.01)

    def audit_confident_tags(results, threshold=0.5):
        def filter_tags(result):
            return [tag for tag in result["tags"] if (tag["confidence"] or 0) >= threshold]

        return talks.audit_results(
            {video: result | {"tags": filter_tags(result)} for video, result in results.items()}
        )

    actual, expected = audit_confident_tags(streamed), audit_confident_tags(on_files)
    assert actual["tagged"]["precision"] >= expected["tagged"]["precision"] - 0.05
    # Fits differ by up to a third in the number of tags added to tagged videos, and fewer tags
    # have higher precision. Precision is therefore compared at an equal tag count.
    tagged = [r["tags"] for r in on_files.values() if any(t["given"] for t in r["tags"])]
    scores = sorted(t["confidence"] or 0 for tags in tagged for t in tags if not t["given"])
    equal_count = audit_confident_tags(on_files, threshold=scores[-actual["tagged"]["added"]])
    expected["tagged"]["precision"] = equal_count["tagged"]["precision"]
    for group, metrics in actual.items():
        for metric in ("precision", "claimed", "recall"):
            assert metrics[metric] == pytest.approx(expected[group][metric], abs=0.05)


def test_psvs_reaches_its_ndcg_and_keeps_learning(cluster, movies):
    cluster.env |= {
        "COCLICK_METHOD": "psvs+tp",
        "COCLICK_MIN_SCORE": 0,
        "COCLICK_MODEL_INTERVAL": 1,
    }
    cluster.start_workers()
    cluster.run_command("send", *movies.file_arguments)
    before = cluster.converge_and_get_results()
    assert movies.score_results(before)["assignment_ndcg@10"] >= 0.152 - 0.03

    model, (first, second) = cluster.get_status()["model"]["id"], list(before)[:2]
    clicks = [
        {"session": f"new{n}", "video": video} for n in range(300) for video in (first, second)
    ]
    cluster.produce_rows("clicks", clicks)
    wait_until(lambda: cluster.get_status()["model"]["id"] != model)
    after = cluster.converge_and_get_results()
    assert after[first]["model"] != model
    assert get_added_tags(after[first]) != get_added_tags(before[first])
