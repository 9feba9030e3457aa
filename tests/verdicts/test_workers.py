"""Verdicts through the real workers, on Kafka and Redis."""

import json

from tests.support.cli import wait_until
from tests.support.data import get_added_tags, get_tags_by_video
from tests.verdicts.test_corrections import get_most_published_pairs
from tests.verdicts.test_precedence import make_accepted_tag, make_verdict


def test_verdicts_survive_a_catalogue_export_and_redis_data_loss(cluster, tmp_path):
    cluster.env |= {"COCLICK_METHOD": "coclick+wn", "COCLICK_MIN_SCORE": 0}
    ingest, *_ = cluster.start_workers()
    catalogue = [{"video": "a", "tags": ["Sci-Fi", "space"]}, {"video": "b"}, {"video": "c"}]
    cluster.produce_rows("videos", catalogue)
    cluster.produce_rows("clicks", [{"session": s, "video": v} for s in ("ab", "bc") for v in s])
    assert set(get_added_tags(cluster.converge_and_get_results()["b"])) == {"Sci-Fi", "space"}

    cluster.produce_rows(
        "verdicts", [make_verdict("accept", "mars", editor="e1"), make_verdict("accept", "sci fi")]
    )
    wait_until(lambda: set(get_added_tags(cluster.read_results()["c"])) == {"mars", "Sci-Fi"})
    (table_path := tmp_path / "review.csv").write_text(
        "video,tag,verdict\nb,scifi,reject\nb,space,\n"
    )
    assert (
        f"sent {table_path}: 1 verdict"
        in cluster.run_command("send", "--verdicts", table_path).stderr
    )
    cluster.produce_rows("verdicts", [make_verdict("perhaps", "space")])
    cluster.produce_rows("videos", catalogue)
    before = cluster.converge_and_get_results()
    assert before["b"]["tags"][0] == make_accepted_tag("mars")
    assert get_added_tags(before["b"]) == ["mars", "space"]
    assert get_added_tags(before["c"]) == ["mars"]
    assert ingest.read_metric('coclick_events_total{kind="verdict",outcome="rejected"') == 1
    explained = json.loads(cluster.run_command("explain", "b", "--json").stdout)
    assert [tag["verdict"] for tag in explained["tags"]] == ["accept", None]

    cluster.clear_store()
    cluster.wait_for_click_count(4)
    assert get_tags_by_video(cluster.converge_and_get_results()) == get_tags_by_video(before)
    cluster.produce_rows(
        "verdicts", [make_verdict("clear", "Sci-Fi"), make_verdict("clear", "mars")]
    )
    wait_until(lambda: set(get_added_tags(cluster.read_results()["b"])) == {"Sci-Fi", "space"})


def test_repeatedly_rejected_tag_is_removed_under_a_pinned_model(cluster, sample):
    *_, retag = cluster.start_workers()
    cluster.produce_rows("videos", [sample.videos])
    cluster.produce_rows("clicks", [sample.clicks])
    model = next(iter(cluster.converge_and_get_results().values()))["model"]
    cluster.run_command("pin", model)

    def read_added_scores():
        results = cluster.read_results().items()
        return {
            (video, tag["tag"]): tag["score"]
            for video, result in results
            for tag in result["tags"]
            if not tag["given"]
        }

    pairs = get_most_published_pairs(before := read_added_scores())
    cluster.produce_rows(
        "verdicts", [make_verdict("reject", tag, video) for video, tag in pairs[3:]]
    )
    wait_until(lambda: not read_added_scores().keys() & set(pairs))
    confident = sorted(pair for pair, score in before.items() if score > 0.6 and pair not in pairs)
    assert set(confident) <= read_added_scores().keys()

    decisions = zip(["accept"] * 8 + ["reject"] * 2, confident, strict=False)
    cluster.produce_rows(
        "verdicts",
        [make_verdict(decision, tag, video, sampled=True) for decision, (video, tag) in decisions],
    )
    wait_until(lambda: retag.read_metric("coclick_sampled_verdicts") == 10)
    bounds = ("low", "estimate", "high")
    precisions = [
        retag.read_metric(f'coclick_editor_precision_ratio{{bound="{bound}"') for bound in bounds
    ]
    assert precisions == [0.4902, 0.8, 0.9433]
