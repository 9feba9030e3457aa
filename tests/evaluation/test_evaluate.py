"""`coclick evaluate`, on synthetic data."""

import json
from html.parser import HTMLParser
from random import Random
from statistics import fmean

import pytest
from msgspec.structs import replace

from coclick.evaluation.holdout import build_holdout_cases
from coclick.evaluation.metrics import RankedPrediction
from coclick.events.identity import hash_video_id
from coclick.events.records import Click, Video
from coclick.events.text import normalize_text
from coclick.store.tables.videos import read_entries
from coclick_workers.config.settings import Settings
from coclick_workers.demo.sample import make_sample
from coclick_workers.embedded import EmbeddedPipeline
from coclick_workers.evaluate.experiment import run_evaluation
from coclick_workers.evaluate.html_report import render_html
from coclick_workers.evaluate.tables import format_scope, iter_conclusions, render_text
from tests.support.cli import run_coclick, run_expecting_error
from tests.support.data import write_jsonl
from tests.support.taggers import compute_results, get_added_tag_names, make_query_clicks

SETTINGS = Settings(dimensions=16)
RUNS = {
    "most frequent",
    *(
        f"{similarity}+{use}"
        for similarity in ("cosine", "pls", "coclick", "untrained psvs", "psvs")
        for use in ("wn", "tp")
    ),
    "blend without clicks",
    "blend",
}
MARKUP_TAG = '<img src=x onerror="alert(1)"></table>&amp;\x1b[2J'


@pytest.fixture(scope="module")
def dataset():
    """Includes a tag with HTML and escape codes, whose query meets the privacy threshold."""
    videos, clicks, _ = make_sample(videos_per_subject=12, visit_count=4000)
    for index in [index for index, video in enumerate(videos) if video.tags][:40]:
        videos[index] = replace(videos[index], tags=(*videos[index].tags, MARKUP_TAG))
        clicks += make_query_clicks(MARKUP_TAG, videos[index].video)
    return videos, clicks


@pytest.fixture(scope="module")
def report(dataset):
    return run_evaluation(SETTINGS, dataset, precision=0.6, seed=1)


def get_ndcg_by_run(report, task):
    return {run: metrics.ndcg[10] for run, metrics in report.tasks[task].runs.items()}


def test_every_run_is_measured_on_every_task_and_beats_the_baselines(report):
    for task in ("assignment", "enrichment", "ranking"):
        ndcg = get_ndcg_by_run(report, task)
        baselines = {"most frequent", "initial"} if task == "ranking" else {"most frequent"}
        assert set(ndcg) == RUNS | baselines
        assert all(ndcg[run] > ndcg[base] for run in RUNS - baselines for base in baselines)
    assigned = get_ndcg_by_run(report, "assignment")
    assert len(set(assigned.values())) == len(RUNS)
    gain = report.tasks["assignment"].gain_from_clicks
    assert gain.ndcg == pytest.approx(assigned["blend"] - assigned["blend without clicks"])
    assert gain.ndcg > gain.margin


@pytest.mark.parametrize(
    ("run", "task"),
    [
        ("coclick+tp", "assignment"),
        ("coclick+wn", "enrichment"),
        ("cosine+tp", "enrichment"),
        ("blend without clicks", "assignment"),
    ],
)
def test_ndcg_matches_tagging_the_same_catalogue(dataset, report, run, task):
    videos, clicks = dataset
    cases = build_holdout_cases(videos, normalize_text, seed=1)
    masked = {case.video.video: case.video for case in cases["assignment"] + cases[task]}
    results = compute_results(
        [masked.get(video.video, video) for video in videos],
        [] if "without clicks" in run else clicks,
        method=run.split()[0],
        min_score=0,
    )
    predictions = [
        RankedPrediction(
            [],
            [normalize_text(tag) in relevant for tag in get_added_tag_names(results[video.video])],
            len(relevant),
        )
        for video, relevant in cases[task]
    ]
    assert get_ndcg_by_run(report, task)[run] == pytest.approx(
        fmean(prediction.compute_ndcg() for prediction in predictions)
    )


def test_popularity_groups_average_to_the_overall_ndcg(report):
    for task in report.tasks.values():
        sizes, blend = task.by_popularity, task.runs["blend"]
        assert 0 < sizes["head"] < sizes["tail"]
        assert sum(sizes.values()) == task.videos
        assert fmean(blend.by_popularity.values(), sizes.values()) == pytest.approx(blend.ndcg[10])


def test_recommended_min_score_is_the_lowest_with_the_target_precision(report):
    recommended = report.thresholds_by_run["blend"]
    lower = [
        threshold.precision
        for threshold in report.precision_curve
        if threshold.min_score < recommended.min_score
    ]
    assert max(lower) < 0.6 <= recommended.precision
    assert f"--min-score {recommended.min_score} reaches a precision of 0.6" in render_text(report)


@pytest.mark.parametrize("as_printed", [False, True])
def test_held_out_tags_do_not_leak_through_click_rows(sample, as_printed, monkeypatch):
    """The tags are random, so a run that saw one would beat chance."""
    random, names = Random(0), [f"label{n}" for n in range(100)]
    clicked = {click.video for click in sample.clicks}
    videos = {
        video.video: replace(video, tags=tuple(random.sample(names, 4)))
        for video in sample.videos
        if video.video in clicked
    }
    clicks = [replace(click, tags=videos[click.video].tags) for click in sample.clicks]
    cases = build_holdout_cases(list(videos.values()), normalize_text, seed=1)["assignment"]
    held_out = [hash_video_id(case.video.video) for case in cases]
    train_model, training_tags = EmbeddedPipeline.train_model, []

    def record_tags_and_train(pipeline):
        training_tags.append({entry.video.tags for entry in read_entries(pipeline.store, held_out)})
        train_model(pipeline)

    monkeypatch.setattr(EmbeddedPipeline, "train_model", record_tags_and_train)
    # Half of the videos are known only from the click rows.
    sources = [list(videos.values())[::2], clicks]
    report = run_evaluation(
        Settings(dimensions=16, as_printed=as_printed), sources, precision=0.5, seed=1
    )
    assert report.tagged == len(videos)
    assert training_tags == [{()}, {()}]
    assert max(get_ndcg_by_run(report, "assignment").values()) < 0.13
    assert max(get_ndcg_by_run(report, "enrichment").values()) < 0.13
    if not as_printed:
        assert (
            max(get_ndcg_by_run(report, "ranking").values())
            < get_ndcg_by_run(report, "ranking")["initial"] + 0.08
        )


def test_text_output_has_the_conclusions_before_the_tables(report):
    scope, conclusions, first_table, *_ = render_text(report).split("\n\n")
    assert scope == format_scope(report)
    assert conclusions.splitlines() == list(iter_conclusions(report))
    assert first_table.startswith("Assignment:")


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.attributes, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


def test_tags_are_escaped_in_html_and_text_output(report):
    page = ParsedPage(render_html(report))
    assert MARKUP_TAG in page.texts
    assert "img" not in page.elements
    assert "<img src=x" in render_text(report)
    assert render_text(report).replace("\n", "").isprintable()


def test_html_has_plots_and_no_external_resources(report):
    page = ParsedPage(render_html(report))
    plots = [value for name, value in page.attributes if name == "aria-label"]
    assert (plots[0], plots.count("NDCG by depth"), len(plots)) == ("Calibration", 3, 5)
    assert f"{get_ndcg_by_run(report, 'assignment')['blend']:.3f}" in page.texts
    assert "script" not in page.elements
    assert [value for name, value in page.attributes if name in ("href", "src")] == ["data:,"]


def test_minimal_catalogue_reports_skipped_metrics():
    videos = [Video(f"v{n}", tags=("same",)) for n in range(100)]
    report = run_evaluation(
        SETTINGS, [videos, [Click("elsewhere", session="s")]], precision=0.5, seed=1
    )
    assert list(report.tasks) == ["assignment"]
    for output in (render_text(report), render_html(report)):
        for message in (
            "Skipped enrichment",
            "Skipped ranking",
            "no confidence",
            "no --min-score",
            "No tag",
        ):
            assert message in output


def test_the_command_reads_standard_input_and_writes_json_and_a_report(dataset, report, tmp_path):
    videos, clicks = (write_jsonl(tmp_path / f"{n}.jsonl", rows) for n, rows in enumerate(dataset))
    result = run_coclick(
        *("evaluate", "--videos", videos, "--clicks", "-", "--dimensions", 16),
        *("--precision", 0.6, "--json", "--report", tmp_path / "report.html"),
        input=clicks.read_text(),
    )
    output = json.loads(result.stdout)
    assert {"wanted_precision", "reaching_precision", "cuts_for_precision"} <= output.keys()
    runs = output["tasks"]["assignment"]["runs"]
    ndcg = {run: metrics["ndcg"]["10"] for run, metrics in runs.items()}
    assert ndcg == pytest.approx(get_ndcg_by_run(report, "assignment"), abs=0.01)
    assert MARKUP_TAG in ParsedPage((tmp_path / "report.html").read_text("utf-8")).texts


def test_command_rejects_too_few_tagged_videos_and_an_input_as_report_path(tmp_path):
    videos = write_jsonl(tmp_path / "videos.jsonl", [Video("v", tags=("t",))])
    clicks = write_jsonl(tmp_path / "clicks.jsonl", make_query_clicks("q", "v"))
    command = "evaluate", "--videos", videos, "--clicks", clicks, "--report"
    assert "at least 100 tagged videos, and there are 1" in run_expecting_error(
        *command, tmp_path / "r.html"
    )
    assert "is also an input" in run_expecting_error(*command, clicks)
    assert sorted(tmp_path.iterdir()) == [clicks, videos]


def test_report_has_best_method_thresholds_and_published_counts(dataset, report):
    assert report.best_method == "blend"
    # MARKUP_TAG is on all of its relevant videos, and every other tag on 70% of them.
    assert 0.7 < report.completeness < 0.95
    assert list(report.thresholds_by_percent) == [50, 80, 90]
    for percent, threshold in report.thresholds_by_percent.items():
        qualifying = [point for point in report.precision_curve if point.precision >= percent / 100]
        if threshold:
            assert threshold.min_score == qualifying[0].min_score
        else:
            assert all(point.tags < 30 for point in qualifying)
    untagged = [video.video for video in dataset[0] if not video.tags]
    results = compute_results(*dataset)
    published = sum(len(get_added_tag_names(results[video])) for video in untagged)
    assert report.publication["untagged"].videos == len(untagged)
    assert report.publication["untagged"].tags == pytest.approx(published, rel=0.15)
