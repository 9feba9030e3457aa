"""The search evaluation: its splits, its metrics and its output. The data is synthetic."""

import json
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from coclick.evaluation.search import compute_query_metrics, estimate_mean, split_query_log
from coclick.events.records import Click, Search, Video
from coclick_workers.config.settings import Settings
from coclick_workers.evaluate.search import BASELINE, WITH_TERMS, evaluate_search
from tests.support.cli import run_coclick
from tests.support.data import write_jsonl

SETTINGS = Settings(method="coclick+wn")
START_MS, DAY_MS = 1_700_000_000_000, 86_400_000
VIDEOS = [Video(f"v{n}", f"title{n}") for n in range(100)]
# Each video is found by an alias that its title lacks, by one user on each of ten days.
CLICKS = [
    Click(f"v{n}", f"alias{n}", f"u{day}-{n}", time=START_MS + day * DAY_MS)
    for day in range(10)
    for n in range(100)
]


def test_command_reports_the_gain_on_a_catalogue_without_tags(tmp_path):
    videos = write_jsonl(tmp_path / "videos.jsonl", VIDEOS)
    clicks = write_jsonl(tmp_path / "clicks.jsonl", CLICKS)
    page = tmp_path / "report.html"
    output = run_coclick(
        "evaluate", "--videos", videos, "--clicks", clicks, "--json", "--report", page
    ).stdout
    report = json.loads(output)["search"]
    assert (report["split"], report["queries"], report["clicks"]) == ("time", 100, 300)
    before, after = report["runs"][BASELINE], report["runs"][WITH_TERMS]
    assert (before["ndcg"]["mean"], before["no_result"]["mean"]) == (0, 1)
    assert (after["ndcg"]["mean"], after["mrr"]["mean"], after["no_result"]["mean"]) == (1, 1, 0)
    assert "+1.000" in page.read_text()
    assert "alias" not in output + page.read_text()


@pytest.mark.parametrize("split", ["time", "query"])
def test_held_out_clicks_do_not_become_search_terms(split):
    clicks = [
        replace(click, time=None)
        if split == "query"
        else replace(click, query=f"new{click.query}" if index >= 700 else click.query)
        for index, click in enumerate(CLICKS)
    ]
    report = evaluate_search(SETTINGS, [VIDEOS, clicks], seed=1)
    assert (report.split, report.runs[WITH_TERMS].no_result.mean) == (split, 1)


def test_queries_in_separate_events_are_evaluated():
    events = []
    for index, click in enumerate(CLICKS):
        events.append(Search(f"q{index}", click.query, click.time))
        events.append(replace(click, query="", query_id=f"q{index}"))
    assert evaluate_search(SETTINGS, [VIDEOS, events], seed=1).runs[WITH_TERMS].ndcg.mean == 1


def test_log_without_queries_has_no_report():
    clicks = [replace(click, query="") for click in CLICKS]
    assert evaluate_search(SETTINGS, [VIDEOS, clicks], seed=1) is None


def test_log_with_one_timestamp_is_split_by_query_with_variants_together():
    split = split_query_log([replace(click, time=START_MS) for click in CLICKS], seed=1)
    assert split.kind == "query"
    assert sum(split.is_held_out(f"Alias {n}", None) for n in range(100)) == 30


def test_metrics_weight_documents_by_clicks():
    ndcg, mrr, no_result = compute_query_metrics(np.array([1, 2, 0]), Counter({0: 3, 2: 1}))
    assert ndcg == pytest.approx(3 / np.log2(3) / (3 + 1 / np.log2(3)))
    assert (mrr, no_result) == (3 / 2 / 4, 0)


def test_repeated_clicks_do_not_narrow_the_interval():
    estimate = estimate_mean(np.array([0, 1, 0, 1]), np.full(4, 1000))
    assert (estimate.mean, estimate.margin) == pytest.approx((0.5, 1.96 * (1 / 12) ** 0.5))
